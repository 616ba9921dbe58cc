// Fixtures for tests that use weft as an application does: through libibverbs, librdmacm and libweftdv.
//
// Helpers throw when a step that the test only relies on fails, and every wait has a time limit.
#pragma once

#include <gtest/gtest.h>
#include <infiniband/weftdv.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace verbs_test {

inline const auto page = static_cast<std::size_t>(getpagesize());
inline constexpr std::size_t mib = std::size_t{1} << 20;
inline constexpr std::size_t gib = std::size_t{1} << 30;
inline constexpr std::size_t huge_buffer = std::size_t{65'000} * 65'000;
inline constexpr unsigned local_write = IBV_ACCESS_LOCAL_WRITE;
inline constexpr unsigned remote_rights =
    IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr unsigned all_rights = local_write | remote_rights;
inline constexpr unsigned unsignaled = 0;

// Demands that a call returned 0.
void must(int result, const char* call = __builtin_FUNCTION(), int line = __builtin_LINE());
template <typename T>
T* must(T* object, const char* call = __builtin_FUNCTION(), int line = __builtin_LINE()) {
    must(object == nullptr ? -1 : 0, call, line);
    return object;
}
// The errno of a call that returns an object, or -1, on failure.
inline int error_of(const void* object) { return object == nullptr ? errno : 0; }
inline int error_of(int result) { return result == -1 ? errno : result; }

void await(const std::function<bool()>& condition, const char* what);
bool is_readable(int fd);
void await_readable(int fd, const char* what);
void make_nonblocking(int fd);

// Bytes that differ with the seed, and never repeat.
std::string pattern(std::uint64_t seed, std::size_t length);
inline std::string zeros(std::size_t length) { return std::string(length, '\0'); }
inline std::uint64_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

struct Remote {
    std::uint64_t iova = 0;
    std::uint32_t key = 0;

    Remote operator+(std::uint64_t offset) const { return {iova + offset, key}; }
};

struct Buffer {
    char* data = nullptr;
    std::size_t size = 0;
    ibv_mr* mr = nullptr;
    std::uint64_t iova = 0;

    [[nodiscard]] ibv_sge sge(std::size_t offset, std::size_t length) const {
        return {iova + offset, static_cast<std::uint32_t>(length), mr->lkey};
    }
    [[nodiscard]] ibv_sge sge() const { return sge(0, size); }
    [[nodiscard]] Remote remote() const { return {iova, mr->rkey}; }
    void put(std::size_t offset, std::string_view bytes) const { bytes.copy(data + offset, bytes.size()); }
    [[nodiscard]] std::string get(std::size_t offset, std::size_t length) const {
        return {data + offset, length};
    }
    [[nodiscard]] std::uint64_t& word(std::size_t index) const {
        return reinterpret_cast<std::uint64_t*>(data)[index];
    }
};

struct Request {
    ibv_wr_opcode opcode = IBV_WR_SEND;
    std::vector<ibv_sge> sges;
    Remote remote;
    unsigned flags = IBV_SEND_SIGNALED;
    std::uint64_t id = 0;
    std::uint32_t immediate_or_key = 0;
    std::uint64_t compare_or_add = 0;
    std::uint64_t swap = 0;

    // The result points into this request.
    [[nodiscard]] ibv_send_wr to_wr() const;
};

ibv_wc next_completion(ibv_cq* cq);
// All that the CQ holds now.
std::vector<ibv_wc> drain(ibv_cq* cq);
int post_to_srq(ibv_srq* srq, std::vector<ibv_sge> sges, std::uint64_t id = 0);

// A QP, and its id if it has one.
struct Link {
    ibv_qp* qp = nullptr;
    rdma_cm_id* id = nullptr;
    ibv_qp_cap cap{};

    [[nodiscard]] int try_post(ibv_send_wr& list) const;
    [[nodiscard]] int try_post(const Request& request) const;
    void post(const Request& request) const { must(try_post(request)); }
    void post_list(const std::vector<Request>& requests) const;
    // These two demand a successful completion.
    ibv_wc run(const Request& request) const;
    ibv_wc received() const;
    [[nodiscard]] int try_receive(std::vector<ibv_sge> sges, std::uint64_t wr_id = 0) const;
    void receive(const std::vector<ibv_sge>& sges, std::uint64_t wr_id = 0) const {
        must(try_receive(sges, wr_id));
    }
    [[nodiscard]] ibv_qp_attr attributes() const;
    [[nodiscard]] ibv_qp_state state() const { return attributes().qp_state; }
    [[nodiscard]] int try_move(ibv_qp_state next) const;
    void await_error_state() const;
};

struct Options {
    ibv_qp_cap cap{.max_send_wr = 64, .max_recv_wr = 64, .max_send_sge = 4, .max_recv_sge = 4};
    ibv_cq* send_cq = nullptr;  // By default, new CQs are made that fit the queues.
    ibv_cq* recv_cq = nullptr;
    ibv_srq* srq = nullptr;
    std::uint8_t ird = 4;
    std::uint8_t ord = 4;
    bool signal_all = false;
    std::uint64_t send_operations = 0;  // The ibv_wr_* calls need these.
};

struct CmEvent {
    rdma_cm_event_type type{};
    int status = 0;
    rdma_cm_id* id = nullptr;
    std::string private_data;
    int responder_resources = 0;
    int initiator_depth = 0;
};

CmEvent next_cm_event(rdma_event_channel* channel);
CmEvent expect_cm_event(rdma_event_channel* channel, rdma_cm_event_type type);
sockaddr_in loopback(std::uint16_t port);
std::uint16_t port_of(rdma_cm_id* id);
rdma_conn_param parameters(const Options& options = {}, std::string_view private_data = {});

// One process. What it makes is destroyed at the end of the test, and that must succeed.
class Alone : public testing::Test {
public:
    void SetUp() override;
    void TearDown() override;

    template <typename T>
    T* own(T* object, int (*destroyer)(T*), int line = __builtin_LINE()) {
        owned_.push_back({must(object, "own", line), [=] { return destroyer(object); }});
        return object;
    }
    // Returns the errno. If there is one, the object is still owned.
    int destroy(const void* object);
    void destroy_all();

    char* map(std::size_t size, void* hint = nullptr);
    Buffer make_buffer(std::size_t size, unsigned access = all_rights);
    Buffer register_at(char* data, std::size_t size, std::uint64_t iova, unsigned access = all_rights);
    ibv_cq* make_cq(int depth, ibv_comp_channel* channel = nullptr);
    ibv_srq* make_srq(std::uint32_t depth, std::uint32_t max_sge = 1);
    ibv_comp_channel* make_channel();
    // Without an id, the QP is the application's own.
    Link make_qp(const Options& options = {}, rdma_cm_id* id = nullptr);
    // Makes a QP in ERR, where each posted request completes at once.
    Link make_failed_qp(const Options& options = {});

    rdma_event_channel* make_cm_channel();
    rdma_cm_id* make_id(rdma_event_channel* channel);
    rdma_cm_id* make_listener();
    rdma_cm_id* resolve(std::uint16_t port);
    CmEvent next_request(rdma_cm_id* listener);

    // It skips other events, and acknowledges all of them.
    void await_async_event(ibv_event_type type, const void* element) const;
    [[nodiscard]] std::vector<ibv_event_type> take_async_events() const;
    // How many of the lines that weft has logged in this test contain `text`.
    [[nodiscard]] int logged(std::string_view text = "") const;
    [[nodiscard]] weftdv_device_attr extensions() const;

    ibv_context* context = nullptr;
    ibv_pd* pd = nullptr;
    ibv_device_attr_ex device_ex{};
    const ibv_device_attr& device = device_ex.orig_attr;
    bool iwarp = false;

private:
    struct Owned {
        const void* object;
        std::function<int()> destroy;
    };

    std::vector<Owned> owned_;
    int log_ = -1;
    int real_stderr_ = -1;
};

// Two processes, which both run the test's body: the program starts a copy of itself as the server.
// They keep in step over a Unix socket, so that nothing but the test's own requests crosses the connection.
class Pair : public Alone {
public:
    void SetUp() override;
    void TearDown() override;

    // Both sides call these.
    template <typename T>
    T exchange(T value) {
        exchange_bytes(&value, sizeof value);
        return value;
    }
    void meet() { exchange('m'); }
    // The server's listener, or the client's id with its route to that listener.
    rdma_cm_id* listen_or_resolve();
    Link connect(const Options& options = {});
    // The client posts the request, the server refuses it access, and both QPs fail.
    void expect_denied(const Link& link, const Request& request);
    // SIGSTOP or SIGKILL, for the client to send. It returns once the signal has had its effect.
    void signal_server(int number);

    bool client = false;
    bool server = false;

private:
    void exchange_bytes(void* bytes, std::size_t size) const;

    int socket_ = -1;
    int server_output_ = -1;
    pid_t server_process_ = 0;
};

}  // namespace verbs_test
