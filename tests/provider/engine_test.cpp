// The engine's three rules, each driven by a model program in virtual time.
#include <gtest/gtest.h>

#include <random>

#include "provider/engine/burst.hpp"
#include "provider/engine/progress_rule.hpp"
#include "provider/engine/yield_policy.hpp"

namespace weft::provider {
namespace {

using namespace std::chrono_literals;
using transport::Owner;

// A worker with one connection. Time passes in steps of 1 µs.
struct ModelWorker {
    void arrive() { waiting_since = std::min(waiting_since, now); }

    bool serve() {
        if (waiting_since == never) return false;
        longest_wait = std::max(longest_wait, now - std::exchange(waiting_since, never));
        return true;
    }

    void poll() { rule.on_poll(serve()); }

    void pass(Duration time) {
        for (const Instant end = now + time; now < end; now += 1us) {
            if (rule.owner() != Owner::background && lease_ends == never) lease_ends = now + tuning::lease;
            if (now >= lease_ends) {
                lease_ends = never;
                rule.on_lease_end();
            }
            if (rule.owner() != Owner::background || !serve()) continue;
            ++wakeups;
            rule.on_work(work_length);
        }
    }

    // The program posts, and polls until the answer has come.
    void exchange(int times) {
        for (int i = 0; i < times; ++i) {
            rule.on_other_activity();
            for (int polls = 0; polls < 10; ++polls) poll(), pass(1us);
            arrive();
            pass(1us);
            if (waiting_since != never) poll();
            rule.on_other_activity();
        }
    }

    ProgressRule rule;
    Instant now;
    Instant lease_ends = never;
    Instant waiting_since = never;
    Duration longest_wait{};
    Duration work_length{};
    unsigned wakeups = 0;
};

TEST(Progress, TheBackgroundThreadStandsDownForAProgramThatPolls) {
    ModelWorker worker;
    worker.exchange(10'000);
    EXPECT_EQ(worker.rule.owner(), Owner::poller);
    EXPECT_EQ(worker.wakeups, tuning::hits_for_lease);
}

TEST(Progress, LargeTransfersEarnTheLeaseSooner) {
    ModelWorker worker{.work_length = tuning::lease / 8};
    worker.exchange(100);
    EXPECT_EQ(worker.wakeups, 8);
}

TEST(Progress, AProgramThatIsAlwaysInsideAPostEarnsTheLease) {
    ModelWorker worker{.work_length = tuning::lease / 8};
    for (int i = 0; i < 8; ++i) {
        worker.poll();
        worker.rule.on_other_activity();
        worker.arrive();
        worker.rule.on_found_in_use();
        worker.pass(1us);
    }
    EXPECT_EQ(worker.rule.owner(), Owner::poller);
}

TEST(Progress, RenewingEarlyNeverCostsTheLease) {
    ModelWorker worker;
    worker.exchange(1000);
    int renewals = 0;
    for (int i = 0; i < 100; ++i) {
        worker.poll();
        if (worker.rule.may_renew()) worker.rule.on_lease_end(), ++renewals;
    }
    EXPECT_EQ(worker.rule.owner(), Owner::poller);
    EXPECT_EQ(renewals, 100 / tuning::polls_for_renewal);
}

TEST(Progress, AProgramThatStopsPollingLosesTheLease) {
    ModelWorker worker;
    worker.exchange(1000);
    worker.arrive();
    worker.pass(10ms);
    EXPECT_EQ(worker.rule.owner(), Owner::background);
    EXPECT_GT(worker.longest_wait, 0us);
    EXPECT_LE(worker.longest_wait, 2 * tuning::lease);
}

TEST(Progress, AProgramThatPollsForItsAckAndThenSpinsOnMemoryNeverGetsTheLease) {
    ModelWorker worker;
    for (int i = 0; i < 1000; ++i) {
        worker.exchange(1);
        worker.arrive();
        worker.pass(5us);
    }
    EXPECT_EQ(worker.longest_wait, 0us);
}

TEST(Progress, RarePollsDoNotKeepTheLease) {
    ModelWorker worker;
    worker.exchange(1000);
    for (int i = 0; i < 10; ++i) worker.poll(), worker.pass(tuning::lease / 2);
    EXPECT_EQ(worker.rule.owner(), Owner::background);
}

TEST(Progress, ArmingEndsTheLeaseAtOnce) {
    ModelWorker worker;
    worker.exchange(1000);
    worker.rule.on_arm();
    EXPECT_EQ(worker.rule.owner(), Owner::background);
}

TEST(Progress, OneSleeperAtATimeWatchesTheConnectionsUntilItWakesOrOverstays) {
    ModelWorker worker;
    EXPECT_TRUE(worker.rule.on_sleep());
    EXPECT_FALSE(worker.rule.on_sleep());
    worker.rule.on_wake();
    EXPECT_TRUE(worker.rule.on_sleep());
    worker.pass(3 * tuning::lease);
    EXPECT_EQ(worker.rule.owner(), Owner::background);
}

TEST(Progress, TheWorkThatASleeperDoesEarnsNoLease) {
    ModelWorker worker;
    EXPECT_TRUE(worker.rule.on_sleep());
    for (int i = 0; i < 1000; ++i) worker.arrive(), worker.poll();
    EXPECT_EQ(worker.rule.owner(), Owner::sleeper);
    worker.rule.on_wake();
    worker.arrive();
    worker.pass(1us);
    EXPECT_EQ(worker.rule.owner(), Owner::background);
}

TEST(Progress, WhateverAProgramDidItsPeerIsServedWithinTwoLeasesOfItsLastCall) {
    std::mt19937 random{17};
    for (int run = 0; run < 300; ++run) {
        ModelWorker worker;
        for (int step = 0; step < 30; ++step) {
            switch (random() % 6) {
                case 0: worker.exchange(static_cast<int>(random() % 100)); break;
                case 1: worker.rule.on_arm(); break;
                case 2: (void)worker.rule.on_sleep(); break;
                case 3: worker.rule.on_wake(); break;
                case 4: worker.poll(); break;
                default: worker.pass(1us * (random() % 500));
            }
        }
        worker.arrive();
        worker.pass(2 * tuning::lease + 2us);
        ASSERT_EQ(worker.waiting_since, never) << "in run " << run;
    }
}

// Returns how many polls come to nothing before the policy asks for a yield.
unsigned polls_until_yield(YieldPolicy& policy) {
    unsigned polls = 1;
    while (!policy.on_poll(false)) ++polls;
    return polls;
}

TEST(Yielding, APeerOnTheSameCoreGetsItAtOnceAndOneElsewhereSeldom) {
    YieldPolicy policy{128};
    EXPECT_EQ(polls_until_yield(policy), 128);
    policy.on_yield(Instant{}, Instant{10us}, true);
    EXPECT_EQ(polls_until_yield(policy), 1);
    for (int i = 0; i < 10; ++i) policy.on_yield(Instant{}, Instant{1us}, true);
    EXPECT_EQ(polls_until_yield(policy), 128);
}

TEST(Yielding, ABusyNeighbourIsGivenLessThanATenthOfTheTimeUntilAPeerSpeaks) {
    YieldPolicy policy{128};
    policy.on_yield(Instant{}, Instant{3ms}, false);
    EXPECT_FALSE(policy.permits(Instant{30ms}));
    EXPECT_TRUE(policy.permits(Instant{60ms}));
    policy.on_poll(true);
    EXPECT_TRUE(policy.permits(Instant{4ms}));
}

// Returns what becomes of each post of one burst: s for sent, h for held and f for a full batch.
std::string post_burst(Burst& burst, Instant& now, int posts, std::uint64_t bytes = 64) {
    std::string actions;
    for (now += 1ms; posts-- > 0; now += 1us) {
        actions += "shf"[static_cast<int>(burst.on_post(bytes, 0, now))];
        if (actions.back() != 'h') burst.on_sent();
    }
    return actions;
}

TEST(Bursts, AnExchangeIsNeverHeldHoweverQuickItIs) {
    Burst burst;
    for (std::uint64_t waits = 0; waits < 100; ++waits)
        EXPECT_EQ(burst.on_post(64, waits, Instant{1s}), Burst::Action::send);
}

TEST(Bursts, ARepeatedBurstLeavesWithItsLastPost) {
    Burst burst;
    Instant now;
    EXPECT_EQ(post_burst(burst, now, 5), "sshhh");
    EXPECT_EQ(post_burst(burst, now, 5), "hhhhs");
    EXPECT_EQ(post_burst(burst, now, 1), "h");
    EXPECT_LT(burst.longest_hold(), 2 * tuning::hold);
    EXPECT_EQ(post_burst(burst, now, 1), "s");
}

TEST(Bursts, AStreamLeavesInFullBatchesAndIsHeldNoLongerThanALease) {
    Burst burst;
    Instant now;
    EXPECT_EQ(post_burst(burst, now, 8, FrameBatch::target_size / 3), "sshhfhhf");
    post_burst(burst, now, 100'000);
    EXPECT_EQ(burst.longest_hold(), tuning::lease);
}

}  // namespace
}  // namespace weft::provider
