#include "tests/verbs/harness.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>

#include <array>
#include <chrono>
#include <csignal>
#include <cstring>
#include <sstream>
#include <system_error>
#include <utility>

namespace verbs_test {
namespace {

char state_of(pid_t process) {
    std::string field;
    std::ifstream{"/proc/" + std::to_string(process) + "/stat"} >> field >> field >> field;
    return field.empty() ? '?' : field.front();
}

// Only a hang should reach this limit, however loaded the machine is.
const std::chrono::milliseconds time_limit{std::getenv("EMULATED") != nullptr ? 900'000 : 60'000};
// This variable is set in the server, whose standard input is the socket to the client.
constexpr const char* server_variable = "VERBS_TEST_SERVER";

std::string text_of(int fd) {
    std::string text = zeros(lseek(fd, 0, SEEK_END));
    must(pread(fd, text.data(), text.size(), 0) < 0 ? -1 : 0);
    return text;
}

ibv_wc successful(const ibv_wc& wc) {
    if (wc.status == IBV_WC_SUCCESS) return wc;
    throw std::runtime_error{std::string{"a request failed: "} + ibv_wc_status_str(wc.status)};
}

ibv_async_event next_async_event(ibv_context* context) {
    await_readable(context->async_fd, "an asynchronous event");
    ibv_async_event event{};
    must(ibv_get_async_event(context, &event));
    ibv_ack_async_event(&event);
    return event;
}

pid_t start_server(int socket, int output) {
    const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
    std::string program = "/proc/self/exe";
    std::string filter = std::string{"--gtest_filter="} + test.test_suite_name() + "." + test.name();
    std::string role = std::string{server_variable} + "=1";
    const std::array<char*, 3> arguments{program.data(), filter.data(), nullptr};
    std::vector<char*> variables{role.data()};
    for (char** variable = environ; *variable != nullptr; ++variable) variables.push_back(*variable);
    variables.push_back(nullptr);

    posix_spawn_file_actions_t actions{};
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
    pid_t process = 0;
    must(posix_spawn(&process, program.c_str(), &actions, nullptr, arguments.data(), variables.data()));
    posix_spawn_file_actions_destroy(&actions);
    return process;
}

}  // namespace

void must(int result, const char* call, int line) {
    if (result == 0) return;
    throw std::system_error{error_of(result), std::generic_category(),
                            std::string{call} + ", line " + std::to_string(line)};
}

void await(const std::function<bool()>& condition, const char* what) {
    const auto deadline = std::chrono::steady_clock::now() + time_limit;
    for (int tries = 0; !condition(); ++tries) {
        if (tries < 100) continue;
        if (std::chrono::steady_clock::now() > deadline) {
            throw std::runtime_error{std::string{"waited in vain for "} + what};
        }
        usleep(100);
    }
}

bool is_readable(int fd) {
    pollfd watched{fd, POLLIN, 0};
    return poll(&watched, 1, 0) == 1;
}

void await_readable(int fd, const char* what) {
    pollfd watched{fd, POLLIN, 0};
    if (poll(&watched, 1, time_limit.count()) == 1) return;
    throw std::runtime_error{std::string{"waited in vain for "} + what};
}

void make_nonblocking(int fd) { must(fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK)); }

std::string pattern(std::uint64_t seed, std::size_t length) {
    std::string bytes = zeros(length + sizeof seed);
    char* data = bytes.data();
    for (std::size_t at = 0; at < length; at += sizeof seed) {
        seed = seed * 6364136223846793005 + 1442695040888963407;
        std::memcpy(data + at, &seed, sizeof seed);
    }
    bytes.resize(length);
    return bytes;
}

ibv_send_wr Request::to_wr() const {
    ibv_send_wr wr{.wr_id = id,
                   .sg_list = const_cast<ibv_sge*>(sges.data()),
                   .num_sge = static_cast<int>(sges.size()),
                   .opcode = opcode,
                   .send_flags = flags};
    wr.imm_data = immediate_or_key;
    if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        wr.wr.atomic = {remote.iova, compare_or_add, swap, remote.key};
    } else {
        wr.wr.rdma = {remote.iova, remote.key};
    }
    return wr;
}

ibv_wc next_completion(ibv_cq* cq) {
    ibv_wc wc{};
    int count = 0;
    await([&] { return (count = ibv_poll_cq(cq, 1, &wc)) != 0; }, "a completion");
    must(count == 1 ? 0 : -count);
    return wc;
}

std::vector<ibv_wc> drain(ibv_cq* cq) {
    std::vector<ibv_wc> completions;
    for (ibv_wc wc{}; ibv_poll_cq(cq, 1, &wc) == 1;) completions.push_back(wc);
    return completions;
}

int post_to_srq(ibv_srq* srq, std::vector<ibv_sge> sges, std::uint64_t id) {
    ibv_recv_wr wr{id, nullptr, sges.data(), static_cast<int>(sges.size())};
    ibv_recv_wr* refused = nullptr;
    const int error = ibv_post_srq_recv(srq, &wr, &refused);
    EXPECT_EQ(refused, error != 0 ? &wr : nullptr);
    return error;
}

int Link::try_post(ibv_send_wr& list) const {
    ibv_send_wr* refused = nullptr;
    const int error = ibv_post_send(qp, &list, &refused);
    EXPECT_EQ(refused, error != 0 ? &list : nullptr);
    return error;
}

int Link::try_post(const Request& request) const {
    ibv_send_wr wr = request.to_wr();
    return try_post(wr);
}

void Link::post_list(const std::vector<Request>& requests) const {
    std::vector<ibv_send_wr> list(requests.size());
    for (std::size_t i = 0; i < list.size(); ++i) {
        list[i] = requests[i].to_wr();
        if (i != 0) list[i - 1].next = &list[i];
    }
    must(try_post(list.front()));
}

ibv_wc Link::run(const Request& request) const {
    post(request);
    return successful(next_completion(qp->send_cq));
}

ibv_wc Link::received() const { return successful(next_completion(qp->recv_cq)); }

int Link::try_receive(std::vector<ibv_sge> sges, std::uint64_t wr_id) const {
    ibv_recv_wr wr{wr_id, nullptr, sges.data(), static_cast<int>(sges.size())};
    ibv_recv_wr* refused = nullptr;
    const int error = ibv_post_recv(qp, &wr, &refused);
    EXPECT_EQ(refused, error != 0 ? &wr : nullptr);
    return error;
}

ibv_qp_attr Link::attributes() const {
    ibv_qp_attr found{};
    ibv_qp_init_attr init{};
    must(ibv_query_qp(qp, &found, IBV_QP_STATE, &init));
    return found;
}

int Link::try_move(ibv_qp_state next) const {
    ibv_qp_attr wanted{.qp_state = next, .qp_access_flags = remote_rights, .port_num = 1};
    const int for_init = IBV_QP_ACCESS_FLAGS | IBV_QP_PORT | IBV_QP_PKEY_INDEX;
    return ibv_modify_qp(qp, &wanted, IBV_QP_STATE | (next == IBV_QPS_INIT ? for_init : 0));
}

void Link::await_error_state() const {
    await([&] { return state() == IBV_QPS_ERR; }, "the QP to fail");
}

CmEvent next_cm_event(rdma_event_channel* channel) {
    await_readable(channel->fd, "an rdma_cm event");
    rdma_cm_event* event = nullptr;
    must(rdma_get_cm_event(channel, &event));
    const rdma_conn_param& given = event->param.conn;
    CmEvent copy{event->event,         event->status, event->id, {}, given.responder_resources,
                 given.initiator_depth};
    copy.private_data.assign(static_cast<const char*>(given.private_data), given.private_data_len);
    must(rdma_ack_cm_event(event));
    return copy;
}

CmEvent expect_cm_event(rdma_event_channel* channel, rdma_cm_event_type type) {
    CmEvent event = next_cm_event(channel);
    if (event.type == type) return event;
    throw std::runtime_error{std::string{rdma_event_str(event.type)} + " with status " +
                             std::to_string(event.status) + " came in place of " + rdma_event_str(type)};
}

sockaddr_in loopback(std::uint16_t port) { return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}}; }

std::uint16_t port_of(rdma_cm_id* id) { return ntohs(rdma_get_src_port(id)); }

rdma_conn_param parameters(const Options& options, std::string_view private_data) {
    return {.private_data = private_data.data(),
            .private_data_len = static_cast<std::uint8_t>(private_data.size()),
            .responder_resources = options.ird,
            .initiator_depth = options.ord,
            .retry_count = 7,
            .rnr_retry_count = 7};
}

void Alone::SetUp() {
    real_stderr_ = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    log_ = memfd_create("log", MFD_CLOEXEC);
    dup2(log_, STDERR_FILENO);
    ibv_context** contexts = must(rdma_get_devices(nullptr));
    context = must(contexts[0]);
    rdma_free_devices(contexts);
    must(ibv_query_device_ex(context, nullptr, &device_ex));
    iwarp = context->device->transport_type == IBV_TRANSPORT_IWARP;
    pd = own(ibv_alloc_pd(context), ibv_dealloc_pd);
}

void Alone::destroy_all() {
    for (; !owned_.empty(); owned_.pop_back()) EXPECT_EQ(owned_.back().destroy(), 0);
}

void Alone::TearDown() {
    destroy_all();
    dup2(real_stderr_, STDERR_FILENO);
    if (HasFailure()) std::cerr << text_of(log_);
    close(real_stderr_);
    close(log_);
}

int Alone::destroy(const void* object) {
    for (auto entry = owned_.end(); entry != owned_.begin();) {
        if ((--entry)->object != object) continue;
        const int error = entry->destroy();
        if (error == 0) owned_.erase(entry);
        return error;
    }
    throw std::logic_error{"the test does not own that object"};
}

char* Alone::map(std::size_t size, void* hint) {
    void* data = mmap(hint, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    must(data == MAP_FAILED ? -1 : 0);
    owned_.push_back({data, [=] { return munmap(data, size); }});
    return static_cast<char*>(data);
}

Buffer Alone::make_buffer(std::size_t size, unsigned access) {
    char* data = map(size);
    return {data, size, own(ibv_reg_mr(pd, data, size, access), ibv_dereg_mr), address_of(data)};
}

Buffer Alone::register_at(char* data, std::size_t size, std::uint64_t iova, unsigned access) {
    return {data, size, own(ibv_reg_mr_iova(pd, data, size, iova, access), ibv_dereg_mr), iova};
}

ibv_cq* Alone::make_cq(int depth, ibv_comp_channel* channel) {
    return own(ibv_create_cq(context, depth, this, channel, 0), ibv_destroy_cq);
}

ibv_srq* Alone::make_srq(std::uint32_t depth, std::uint32_t max_sge) {
    ibv_srq_init_attr init{.attr = {.max_wr = depth, .max_sge = max_sge}};
    return own(ibv_create_srq(pd, &init), ibv_destroy_srq);
}

ibv_comp_channel* Alone::make_channel() {
    return own(ibv_create_comp_channel(context), ibv_destroy_comp_channel);
}

Link Alone::make_qp(const Options& options, rdma_cm_id* id) {
    const auto cq_for = [&](ibv_cq* given, std::uint32_t depth) {
        return given != nullptr ? given : make_cq(std::min(static_cast<int>(depth) + 1, device.max_cqe));
    };
    ibv_qp_init_attr_ex init{.send_cq = cq_for(options.send_cq, options.cap.max_send_wr),
                             .recv_cq = cq_for(options.recv_cq, options.cap.max_recv_wr),
                             .srq = options.srq,
                             .cap = options.cap,
                             .qp_type = IBV_QPT_RC,
                             .sq_sig_all = options.signal_all ? 1 : 0,
                             .comp_mask = IBV_QP_INIT_ATTR_PD,
                             .pd = pd,
                             .send_ops_flags = options.send_operations};
    if (options.send_operations != 0) init.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    if (id == nullptr) return {own(ibv_create_qp_ex(context, &init), ibv_destroy_qp), nullptr, init.cap};
    must(rdma_create_qp_ex(id, &init));
    owned_.push_back({id->qp, [id] { return ibv_destroy_qp(std::exchange(id->qp, nullptr)); }});
    return {id->qp, id, init.cap};
}

Link Alone::make_failed_qp(const Options& options) {
    const Link link = make_qp(options);
    must(link.try_move(IBV_QPS_INIT));
    must(link.try_move(IBV_QPS_ERR));
    return link;
}

rdma_event_channel* Alone::make_cm_channel() {
    return own<rdma_event_channel>(rdma_create_event_channel(), [](rdma_event_channel* channel) {
        rdma_destroy_event_channel(channel);
        return 0;
    });
}

rdma_cm_id* Alone::make_id(rdma_event_channel* channel) {
    rdma_cm_id* id = nullptr;
    must(rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP));
    return own(id, rdma_destroy_id);
}

rdma_cm_id* Alone::make_listener() {
    rdma_cm_id* id = make_id(make_cm_channel());
    sockaddr_in address = loopback(0);
    must(rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&address)));
    must(rdma_listen(id, 8));
    return id;
}

rdma_cm_id* Alone::resolve(std::uint16_t port) {
    rdma_cm_id* id = make_id(make_cm_channel());
    sockaddr_in address = loopback(port);
    must(rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&address), time_limit.count()));
    expect_cm_event(id->channel, RDMA_CM_EVENT_ADDR_RESOLVED);
    must(rdma_resolve_route(id, time_limit.count()));
    expect_cm_event(id->channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
    return id;
}

CmEvent Alone::next_request(rdma_cm_id* listener) {
    CmEvent request = expect_cm_event(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
    own(request.id, rdma_destroy_id);
    return request;
}

void Alone::await_async_event(ibv_event_type type, const void* element) const {
    for (;;) {
        const ibv_async_event event = next_async_event(context);
        if (event.event_type == type && event.element.qp == element) return;
    }
}

std::vector<ibv_event_type> Alone::take_async_events() const {
    std::vector<ibv_event_type> events;
    while (is_readable(context->async_fd)) events.push_back(next_async_event(context).event_type);
    return events;
}

int Alone::logged(std::string_view text) const {
    (void)extensions();  // It takes the device's lock, so the line about what has just happened is out.
    std::istringstream lines{text_of(log_)};
    int count = 0;
    for (std::string line; std::getline(lines, line);) {
        if (line.starts_with("weft: ") && line.find(text) != std::string::npos) ++count;
    }
    return count;
}

weftdv_device_attr Alone::extensions() const {
    weftdv_device_attr attributes{};
    must(weftdv_query_device(context, &attributes));
    return attributes;
}

void Pair::SetUp() {
    server = getenv(server_variable) != nullptr;
    client = !server;
    socket_ = STDIN_FILENO;
    if (client) {
        std::array<int, 2> ends{};
        must(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()));
        socket_ = ends[0];
        server_output_ = memfd_create("server", MFD_CLOEXEC);
        server_process_ = start_server(ends[1], server_output_);
        close(ends[1]);
    }
    Alone::SetUp();
}

void Pair::TearDown() {
    // Neither side's memory may go while the other is still at work, unless the test has failed anyway.
    shutdown(socket_, SHUT_WR);
    char ignored = 0;
    if (!HasFailure()) (void)recv(socket_, &ignored, 1, 0);
    Alone::TearDown();
    if (server) return;
    close(socket_);
    int status = 0;
    if (server_process_ != 0) {
        // A needless SIGCONT would cancel the SIGSTOP with which LeakSanitizer attaches, and hang it.
        if (state_of(server_process_) == 'T') kill(server_process_, SIGCONT);
        waitpid(server_process_, &status, 0);
    }
    if (status != 0 || HasFailure()) {
        ADD_FAILURE() << "the server's wait status is " << status << ":\n" << text_of(server_output_);
    }
    close(server_output_);
}

void Pair::signal_server(int number) {
    int status = 0;
    must(kill(server_process_, number));
    waitpid(server_process_, &status, WUNTRACED);
    if (!WIFSTOPPED(status)) server_process_ = 0;
}

void Pair::exchange_bytes(void* bytes, std::size_t size) const {
    (void)send(socket_, bytes, size, MSG_NOSIGNAL);
    await_readable(socket_, "the other process");
    if (recv(socket_, bytes, size, MSG_TRUNC) != static_cast<ssize_t>(size)) {
        throw std::runtime_error{"the other process has ended, or is out of step"};
    }
}

rdma_cm_id* Pair::listen_or_resolve() {
    if (client) return resolve(exchange(std::uint16_t{}));
    rdma_cm_id* listener = make_listener();
    exchange(port_of(listener));
    return listener;
}

Link Pair::connect(const Options& options) {
    rdma_cm_id* id = listen_or_resolve();
    if (server) id = next_request(id).id;
    const Link link = make_qp(options, id);
    rdma_conn_param offered = parameters(options);
    must(client ? rdma_connect(id, &offered) : rdma_accept(id, &offered));
    expect_cm_event(id->channel, RDMA_CM_EVENT_ESTABLISHED);
    meet();
    return link;
}

void Pair::expect_denied(const Link& link, const Request& request) {
    meet();
    if (client) {
        link.post(request);
        const ibv_wc_status status = next_completion(link.qp->send_cq).status;
        // iWARP completes a Write when it leaves, before the peer has judged it.
        if (!iwarp || request.opcode != IBV_WR_RDMA_WRITE) {
            EXPECT_EQ(status, IBV_WC_REM_ACCESS_ERR);
        }
    } else {
        await_async_event(IBV_EVENT_QP_ACCESS_ERR, link.qp);
    }
    link.await_error_state();
    meet();
}

}  // namespace verbs_test
