// Two of RoCE's connection managers, over a network that loses and repeats their messages.
#include <gtest/gtest.h>
#include <infiniband/verbs.h>

#include <random>

#include "core/network/vendor.hpp"
#include "roce/cm_manager.hpp"
#include "tests/roce/text.hpp"

namespace weft::roce::test {
namespace {

using namespace std::chrono_literals;

// One host's manager, with one observer that writes down what it is told.
struct Side final : cm::Owner, cm::Observer {
    explicit Side(std::uint8_t number, Duration redial = {})
        : manager{{.guid = number, .id_prefix = number, .patience = 20s, .redial = redial}, *this} {}

    Admission on_request(cm::Id offered, const cm::Message& /*message*/, const Path& /*path*/) override {
        if (!listening) return {.refusal = cm::Reason::invalid_service_id};
        id = offered;
        story += "request ";
        return {this};
    }
    void transmit(const Path& path, const cm::Mad& mad) override { outbox.emplace_back(path, mad); }
    void on_answer(const cm::Message& message) override {
        answer = message;
        story +=
            message.type == cm::Type::reject ? "reject:" + std::to_string(message.reason) + " " : "reply ";
    }
    void on_established() override { story += "established "; }
    void on_no_answer() override { story += "no_answer "; }
    void on_disconnected() override { story += "disconnected "; }
    void on_quiet() override { story += "quiet "; }

    cm::Manager manager;
    bool listening = true;
    cm::Id id{};
    cm::Message answer;
    std::string story;
    std::vector<std::pair<Path, cm::Mad>> outbox;
};

struct Hosts {
    void connect(cm::Type type = cm::Type::request, std::uint32_t qp_number = 0) {
        a.id =
            a.manager.connect(path, {.type = type, .qp_number = qp_number, .path_mtu = IBV_MTU_1024}, a, now);
    }

    void establish(std::uint32_t client_qp, std::uint32_t server_qp) {
        connect(cm::Type::request, client_qp);
        run(10ms);
        b.manager.accept(b.id, {.qp_number = server_qp}, now);
        run(10ms);
        a.manager.confirm(a.id);
        run(10ms);
    }

    // Whatever is not lost arrives twice.
    void run(Duration time) {
        for (const Instant end = now + time; now < end; now += 10ms) {
            for (auto [from, to] : {std::pair{&a, &b}, {&b, &a}}) {
                from->manager.on_timer(now);
                for (const auto& [route, mad] : std::exchange(from->outbox, {})) {
                    if (random() % 100 < loss) continue;
                    to->manager.on_message(route, cm::Message::parse(mad).value(), now);
                    to->manager.on_message(route, cm::Message::parse(mad).value(), now);
                }
            }
        }
    }

    Path path{address("192.0.2.1"), address("192.0.2.2")};
    Side a{1};
    Side b{2};
    Instant now;
    unsigned loss = 0;
    std::mt19937 random{1};
};

TEST(ConnectionManager, EachEventComesOnceDespiteLossAndRepeats) {
    for (unsigned seed = 0; seed < 40; ++seed) {
        Hosts hosts{.loss = 20, .random = std::mt19937{seed}};
        auto& [path, a, b, now, loss, random] = hosts;
        hosts.connect();
        while (b.story.empty()) hosts.run(10ms);
        ASSERT_TRUE(b.manager.accept(b.id, {.qp_number = 77}, now));
        while (a.story.empty()) hosts.run(10ms);
        EXPECT_EQ(a.answer.qp_number, 77U);
        ASSERT_TRUE(a.manager.confirm(a.id));
        if (seed % 2 == 0) hosts.run(1s);
        EXPECT_TRUE(a.manager.disconnect(a.id, now));
        if (seed % 3 == 0) b.manager.disconnect(b.id, now);
        hosts.run(6s);
        EXPECT_EQ(a.story, "reply disconnected quiet ") << seed;
        EXPECT_EQ(b.story, "request established disconnected quiet ") << seed;
        a.manager.release(a.id, now);
        b.manager.release(b.id, now);
        a.manager.on_timer(now + 2min);
        b.manager.on_timer(now + 2min);
        EXPECT_EQ(a.manager.exchange_count() + b.manager.exchange_count(), 0U);
    }
}

TEST(ConnectionManager, ALostRejectIsRepeatedAfterItsIdIsGone) {
    Hosts hosts;
    hosts.connect();
    hosts.run(10ms);
    hosts.b.manager.reject(hosts.b.id, std::as_bytes(std::span{"busy"}), hosts.now);
    hosts.b.manager.release(hosts.b.id, hosts.now);
    hosts.b.outbox.clear();
    hosts.run(1s);
    EXPECT_EQ(hosts.a.story + hosts.b.story, "reject:28 request ");
    EXPECT_EQ(text_of(hosts.a.answer.private_data()), "busy");
}

TEST(ConnectionManager, TellsSilenceFromRefusalAndFromSlowness) {
    Hosts silent{.loss = 100};
    silent.connect();
    silent.run(19s);
    EXPECT_EQ(silent.a.story, "");
    silent.run(2s);
    EXPECT_EQ(silent.a.story, "no_answer ");

    Hosts closed;
    closed.b.listening = false;
    closed.connect();
    closed.run(1s);
    EXPECT_EQ(closed.a.story, "reject:8 ");

    Hosts slow;
    slow.connect();
    slow.run(60s);
    EXPECT_EQ(slow.a.story, "");
    slow.a.manager.release(slow.a.id, slow.now);
    slow.run(1s);
    EXPECT_EQ(slow.b.story, "request reject:4 ");
}

TEST(ConnectionManager, AClientThatComesJustBeforeItsServerIsNotRejected) {
    for (const Duration late : {200ms, 300ms}) {
        Hosts hosts{.a = Side{1, 250ms}};
        hosts.b.listening = false;
        hosts.connect();
        hosts.run(late);
        hosts.b.listening = true;
        hosts.run(100ms);
        EXPECT_EQ(hosts.a.story + hosts.b.story, late < 250ms ? "request " : "reject:8 ");
    }
}

TEST(ConnectionManager, AServerThatWeAreConnectedToGetsAMomentToListenAgain) {
    for (const bool listens_again : {true, false}) {
        Hosts hosts;
        hosts.connect();
        hosts.run(10ms);
        hosts.b.manager.accept(hosts.b.id, {}, hosts.now);
        hosts.run(10ms);
        hosts.a.manager.confirm(hosts.a.id);
        hosts.b.listening = false;
        hosts.connect();
        hosts.run(500ms);
        hosts.b.listening = listens_again;
        hosts.run(1s);
        EXPECT_EQ(hosts.a.story, listens_again ? "reply " : "reply reject:8 ");
        EXPECT_EQ(hosts.b.story, listens_again ? "request established request " : "request established ");
    }
}

TEST(ConnectionManager, ALookupIsAnsweredOnce) {
    Hosts hosts;
    hosts.connect(cm::Type::lookup_request);
    hosts.run(10ms);
    hosts.b.manager.accept(hosts.b.id, {.qp_number = 9, .qkey = 0x1234567}, hosts.now);
    hosts.b.outbox.clear();
    hosts.run(5s);
    EXPECT_EQ(hosts.a.story + hosts.b.story, "reply request ");
    EXPECT_EQ(hosts.a.answer.qkey, 0x1234567U);
}

TEST(ConnectionManager, OnlyThePeerCanEndAConnection) {
    Hosts hosts;
    hosts.connect();
    hosts.run(10ms);
    hosts.b.manager.accept(hosts.b.id, {}, hosts.now);
    const cm::Message request{.type = cm::Type::disconnect_request,
                              .local_id = static_cast<std::uint32_t>(hosts.a.id),
                              .remote_id = static_cast<std::uint32_t>(hosts.b.id)};
    hosts.b.manager.on_message({address("192.0.2.3"), hosts.path.destination}, request, hosts.now);
    EXPECT_EQ(hosts.b.story, "request ");
    hosts.b.manager.on_message(hosts.path, request, hosts.now);
    EXPECT_EQ(hosts.b.story, "request established disconnected ");
}

TEST(ConnectionManager, ADisconnectRequestMustNameOurQp) {
    for (const bool to_server : {true, false}) {
        Hosts hosts;
        hosts.establish(31, 32);
        Side& to = to_server ? hosts.b : hosts.a;
        const Path path = to_server ? hosts.path : hosts.path.reversed();
        cm::Message request{.type = cm::Type::disconnect_request,
                            .local_id = static_cast<std::uint32_t>(to_server ? hosts.a.id : hosts.b.id),
                            .remote_id = static_cast<std::uint32_t>(to.id),
                            .qp_number = to_server ? 31U : 32U};
        to.story.clear();
        to.manager.on_message(path, request, hosts.now);
        EXPECT_TRUE(to.story.empty() && to.outbox.empty());
        request.qp_number = to_server ? 32 : 31;
        to.manager.on_message(path, request, hosts.now);
        EXPECT_EQ(to.story, "disconnected ");
    }
}

TEST(ConnectionManager, ARequestFromAQpThatIsStillConnectedIsStaleAndEndsTheOldConnection) {
    Hosts hosts;
    hosts.establish(31, 32);
    hosts.connect(cm::Type::request, 31);
    hosts.run(100ms);
    EXPECT_EQ(hosts.a.story, "reply reject:10 disconnected ");
    EXPECT_EQ(hosts.b.story, "request established disconnected ");
    hosts.b.story.clear();
    hosts.establish(31, 32);
    EXPECT_EQ(hosts.b.story, "request established ");
}

TEST(ConnectionManager, SoIsAReply) {
    Hosts hosts;
    hosts.establish(31, 32);
    hosts.establish(33, 32);
    hosts.run(1s);
    EXPECT_EQ(hosts.a.story, "reply disconnected reject:10 ");
    EXPECT_EQ(hosts.b.story, "request established request reject:10 disconnected ");
}

TEST(ConnectionManager, TheSameQpNumberOfAnotherDeviceOrOfAnotherWeftProcessIsNotStale) {
    Hosts hosts;
    std::uint32_t id = 0;
    const auto is_admitted = [&](std::uint64_t guid, std::uint16_t port) {
        hosts.b.story.clear();
        hosts.b.manager.on_message({hosts.path.source.with_port(port), hosts.path.destination},
                                   {.local_id = ++id,
                                    .guid = guid,
                                    .qp_number = 31,
                                    .path_mtu = IBV_MTU_1024,
                                    .local_gid = hosts.path.source,
                                    .remote_gid = hosts.path.destination},
                                   hosts.now);
        return hosts.b.story == "request ";
    };
    EXPECT_TRUE(is_admitted(7, 1000));
    EXPECT_TRUE(is_admitted(8, 1000));
    EXPECT_FALSE(is_admitted(8, 1001));
    EXPECT_TRUE(is_admitted(guid_from(9), 1000));
    EXPECT_TRUE(is_admitted(guid_from(9), 1001));
    EXPECT_FALSE(is_admitted(guid_from(9), 1001));
}

TEST(ConnectionManager, AFloodOfRejectedRequestsTakesBoundedMemory) {
    Hosts hosts;
    Side& b = hosts.b;
    for (std::uint32_t id = 1; id <= 6000; ++id) {
        b.manager.on_message(hosts.path, {.type = cm::Type::lookup_request, .local_id = id}, hosts.now);
        b.manager.release(b.id, hosts.now);
    }
    EXPECT_EQ(b.manager.exchange_count(), 4096U);
}

}  // namespace
}  // namespace weft::roce::test
