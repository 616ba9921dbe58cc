// peer ADDRESS PORT: serves its memory to any client, and is a client itself on command.
//
//     talk ADDRESS PORT ROUNDS   in each round, writes, reads back, compares, and adds 1 to the counter;
//                                connects first, unless the last talk with that peer went well
//     count                      prints this process's own counter
//
// The answer to the Nth command is one line that begins with "N: ".
#include <fmt/core.h>
#include <rdma/rdma_verbs.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <iostream>
#include <map>
#include <memory>
#include <random>
#include <thread>

namespace {

using Block = std::array<std::uint64_t, 12'501>;

struct Place {
    std::uint64_t block;
    std::uint64_t counter;
    std::uint32_t block_key;
    std::uint32_t counter_key;
};

std::atomic<std::uint64_t> counter;

void must(bool done, const char* what) {
    if (!done) throw std::system_error{errno, std::generic_category(), what};
}

ibv_mr* share(rdma_cm_id* id, void* address, std::size_t size) {
    ibv_mr* region = ibv_reg_mr(
        id->pd, address, size,
        IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC);
    must(region != nullptr, "ibv_reg_mr");
    return region;
}

rdma_cm_id* endpoint(const std::string& address, const std::string& port, int flags) {
    const rdma_addrinfo hints{.ai_flags = flags, .ai_port_space = RDMA_PS_TCP};
    rdma_addrinfo* info = nullptr;
    must(rdma_getaddrinfo(address.c_str(), port.c_str(), &hints, &info) == 0, "rdma_getaddrinfo");
    ibv_qp_init_attr qp{.cap = {4, 1, 1, 1}, .sq_sig_all = 1};
    rdma_cm_id* id = nullptr;
    must(rdma_create_ep(&id, info, nullptr, &qp) == 0, "rdma_create_ep");
    rdma_freeaddrinfo(info);
    return id;
}

// What the server gives a client stays until the process ends.
void serve(rdma_cm_id* listener) {
    std::vector<std::unique_ptr<Block>> blocks;
    for (rdma_cm_id* id = nullptr; rdma_get_request(listener, &id) == 0;) {
        Block* block = blocks.emplace_back(std::make_unique<Block>()).get();
        const Place place{reinterpret_cast<std::uintptr_t>(block), reinterpret_cast<std::uintptr_t>(&counter),
                          share(id, block, sizeof *block)->rkey, share(id, &counter, sizeof counter)->rkey};
        rdma_conn_param parameters{&place, sizeof place, 2, 2};
        rdma_accept(id, &parameters);
    }
}

class Client {
public:
    Client(const std::string& address, const std::string& port)
        : id_(endpoint(address, port, 0), rdma_destroy_ep) {
        rdma_conn_param parameters{.responder_resources = 2, .initiator_depth = 2, .retry_count = 7};
        must(rdma_connect(id_.get(), &parameters) == 0, "rdma_connect");
        std::memcpy(&place_, id_->event->param.conn.private_data, sizeof place_);
        key_ = share(id_.get(), &own_, sizeof own_)->lkey;
    }

    void round() {
        std::ranges::generate(own_.sent, std::ref(random_));
        post({.opcode = IBV_WR_RDMA_WRITE, .wr = {.rdma = {place_.block, place_.block_key}}}, own_.sent);
        post({.opcode = IBV_WR_RDMA_READ, .wr = {.rdma = {place_.block, place_.block_key}}}, own_.echoed);
        post({.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
              .wr = {.atomic = {place_.counter, 1, 0, place_.counter_key}}},
             own_.original);
        for (int i = 0; i < 3; ++i) {
            ibv_wc wc{};
            must(rdma_get_send_comp(id_.get(), &wc) == 1, "rdma_get_send_comp");
            if (wc.status != IBV_WC_SUCCESS) throw std::runtime_error{ibv_wc_status_str(wc.status)};
        }
        if (own_.sent != own_.echoed) throw std::runtime_error{"wrong data"};
    }

private:
    template <typename Buffer>
    void post(ibv_send_wr request, Buffer& buffer) {
        ibv_sge sge{reinterpret_cast<std::uintptr_t>(&buffer), sizeof buffer, key_};
        request.sg_list = &sge;
        request.num_sge = 1;
        ibv_send_wr* refused = nullptr;
        must(ibv_post_send(id_->qp, &request, &refused) == 0, "ibv_post_send");
    }

    std::unique_ptr<rdma_cm_id, void (*)(rdma_cm_id*)> id_;
    Place place_{};
    std::uint32_t key_ = 0;
    std::mt19937_64 random_{std::random_device{}()};
    struct {
        Block sent;
        Block echoed;
        std::uint64_t original;
    } own_{};
};

std::string talk(std::map<std::string, std::unique_ptr<Client>>& clients) {
    std::string address;
    std::string port;
    int rounds = 0;
    std::cin >> address >> port >> rounds;
    std::unique_ptr<Client>& client = clients[address + " " + port];
    try {
        if (!client) client = std::make_unique<Client>(address, port);
        while (rounds-- > 0) client->round();
        return "ok";
    } catch (const std::exception& error) {
        client.reset();
        return error.what();
    }
}

}  // namespace

int main(int argc, char** argv) try {
    if (argc != 3) return 2;
    rdma_cm_id* listener = endpoint(argv[1], argv[2], RAI_PASSIVE);
    must(rdma_listen(listener, 0) == 0, "rdma_listen");
    std::thread{serve, listener}.detach();

    std::map<std::string, std::unique_ptr<Client>> clients;
    int number = 0;
    for (std::string command; std::cin >> command;) {
        fmt::print("{}: {}\n", ++number, command == "talk" ? talk(clients) : std::to_string(counter));
        std::fflush(stdout);
    }
    return 0;
} catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
    return 1;
}
