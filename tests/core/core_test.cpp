// The memory table and the queues: examples, and seeded comparisons with simple models.
#include <sys/mman.h>

#include <map>
#include <random>
#include <set>

#include "core/memory/address_space.hpp"
#include "core/memory/atomics.hpp"
#include "core/memory/registered_pages.hpp"
#include "tests/core/node.hpp"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

constexpr Accessor owner{Node::pd, QpId{1}};

std::vector<const std::byte*> addresses_in(Extent extent) {
    std::vector<const std::byte*> addresses;
    while (!extent.empty()) {
        for (const std::byte& byte : extent.take_span()) addresses.push_back(&byte);
    }
    return addresses;
}

TEST(Keys, NoIndexRepeatsAndTheOrderDependsOnTheSecret) {
    KeySequence keys{1};
    KeySequence others{2};
    std::vector<bool> seen(1 << 24);
    int same = 0;
    for (int i = 0; i < 100'000; ++i) {
        const std::uint32_t index = index_of(keys.next());
        ASSERT_FALSE(seen[index]);
        seen[index] = true;
        same += index == index_of(others.next()) ? 1 : 0;
    }
    EXPECT_LT(same, 3);
}

// The model spells every region out as the address of each of its bytes.
class TableAndModel {
public:
    explicit TableAndModel(unsigned seed) : random_(seed) {
        log::set_level(log::Level::off);
        node_.settings.max_registered_bytes = 1500;
    }

    void step() {
        switch (below(8)) {
            case 0: return add_region();
            case 1: return fast_register();
            case 2: return bind_window();
            case 3: return remove_or_invalidate();
            default: return access();
        }
    }

    int granted = 0;

private:
    struct Entry {
        Region* region = nullptr;
        PdId pd{};
        Access access = 0;
        std::uint64_t iova = 0;
        std::vector<const std::byte*> bytes;
        bool valid = true;
        std::optional<Key> parent;
    };

    std::uint64_t below(std::uint64_t limit) { return random_() % limit; }
    PdId any_pd() { return PdId{below(5) == 0 ? 2U : 1U}; }
    Access any_rights() { return IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND | (random_() & remote_access); }
    std::uint64_t any_iova() {
        return std::array{0UL, 0xffff'8880'1234'5000UL, ~0UL - 150, 0xffff'ff80UL}[below(4)];
    }
    Key any_key() {
        return keys_.empty() ? Key{0} : keys_[keys_.size() - 1 - below(std::min(keys_.size(), 12UL))];
    }

    void remember(Entry entry) {
        keys_.push_back(entry.region->key);
        ASSERT_TRUE(model_.emplace(entry.region->key, std::move(entry)).second);
    }

    void add_region() {
        const MemoryTable::Range range{any_pd(), &arena_[below(512)], 1 + below(300), Iova{any_iova()},
                                       any_rights()};
        const bool fits = __uint128_t{number(range.iova)} + range.length <= __uint128_t{1} << 64;
        const auto region = node_.memory.add_region(range);
        ASSERT_EQ(region.has_value(), fits && used_ + range.length <= 1500);
        if (!region) return;
        used_ += range.length;
        Entry entry{*region, range.pd, range.access, number(range.iova)};
        for (std::size_t i = 0; i < range.length; ++i) entry.bytes.push_back(range.base + i);
        remember(entry);
    }

    void fast_register() {
        Region* region = node_.memory.add_fast_region(Node::pd, 3).value();
        keys_.push_back(region->key);
        Remap remap{Key{number(region->key) ^ 1},
                    any_rights(),
                    Iova{any_iova()},
                    1 + below(100),
                    {{}, 32, below(32)}};
        Entry entry{region, Node::pd, remap.access, number(remap.iova)};
        for (std::size_t pages = 1 + below(4); pages != 0; --pages) {
            remap.list.pages.push_back(&arena_[32 * below(32)]);
            for (std::size_t i = 0; i < 32; ++i) entry.bytes.push_back(remap.list.pages.back() + i);
        }
        entry.bytes.erase(entry.bytes.begin(),
                          entry.bytes.begin() + static_cast<long>(remap.list.first_offset));
        const bool fits = remap.list.pages.size() <= 3 && remap.length <= entry.bytes.size();
        ASSERT_EQ(node_.memory.fast_register(remap, owner).has_value(), fits);
        entry.bytes.resize(remap.length);
        if (fits) remember(entry);
    }

    std::optional<std::vector<const std::byte*>> model_access(Key key, std::uint64_t iova, std::size_t length,
                                                              Access access, PdId pd) {
        const auto found = model_.find(key);
        if (found == model_.end()) return std::nullopt;
        const Entry& entry = found->second;
        if (!entry.valid || entry.pd != pd || (entry.access & access) != access) return std::nullopt;
        if (iova < entry.iova || __uint128_t{iova} + length > __uint128_t{entry.iova} + entry.bytes.size()) {
            return std::nullopt;
        }
        const auto start = entry.bytes.begin() + static_cast<long>(iova - entry.iova);
        return std::vector(start, start + static_cast<long>(length));
    }

    std::uint64_t near(Key key) { return (model_.contains(key) ? model_[key].iova : 0) + below(60) - 5; }

    void bind_window() {
        Region* window = node_.memory.add_window(Node::pd, Region::Kind::window_type2).value();
        const Key parent = any_key();
        const Remap remap{window->key, any_rights() & remote_access, Iova{near(parent)}, 1 + below(60), {},
                          parent};
        const auto bytes =
            model_access(parent, number(remap.iova), remap.length, IBV_ACCESS_MW_BIND, Node::pd);
        ASSERT_EQ(node_.memory.bind_window(remap, owner).has_value(), bytes.has_value());
        if (bytes) remember({window, Node::pd, remap.access, number(remap.iova), *bytes, true, parent});
    }

    void remove_or_invalidate() {
        if (model_.empty()) return;
        const auto found = std::next(model_.begin(), static_cast<long>(below(model_.size())));
        const Key key = found->first;
        Entry& entry = found->second;
        const bool busy = std::ranges::any_of(
            model_, [&](const auto& other) { return other.second.valid && other.second.parent == key; });
        const bool ordinary = entry.region->kind == Region::Kind::ordinary;
        if (below(3) == 0) {
            ASSERT_EQ(node_.memory.invalidate(key, owner).has_value(), !ordinary && !busy);
            if (!ordinary && !busy) entry.valid = false;
            return;
        }
        ASSERT_EQ(node_.memory.remove(*entry.region).has_value(), !busy);
        if (busy) return;
        used_ -= ordinary ? entry.bytes.size() : 0;
        model_.erase(found);
        ASSERT_EQ(node_.memory.registered_bytes(), used_);
    }

    void access() {
        const Key key = any_key();
        const std::uint64_t iova = near(key);
        const std::size_t length = 1 + below(40);
        const Access access = Access{IBV_ACCESS_REMOTE_WRITE} << below(3);
        const PdId pd = any_pd();
        const auto expected = model_access(key, iova, length, access, pd);
        const auto extent = node_.memory.resolve(key, Iova{iova}, length, access, {pd, owner.qp});
        ASSERT_EQ(extent.has_value(), expected.has_value());
        if (!extent || !expected) return;
        ASSERT_EQ(addresses_in(*extent), *expected);
        ++granted;
    }

    std::mt19937_64 random_;
    Node node_;
    Bytes arena_ = Bytes(1024);
    std::map<Key, Entry> model_;
    std::vector<Key> keys_;  // Stale keys stay here too.
    std::uint64_t used_ = 0;
};

TEST(MemoryTable, GrantsExactlyWhatAModelGrants) {
    int granted = 0;
    for (unsigned seed = 1; seed <= 40; ++seed) {
        TableAndModel both{seed};
        for (int step = 0; step < 600; ++step) ASSERT_NO_FATAL_FAILURE(both.step()) << "seed " << seed;
        granted += both.granted;
    }
    EXPECT_GT(granted, 300);
}

// The test uses few indexes, which share their low bits, so that searches are long and wrap around.
TEST(RegionIndex, FindsExactlyWhatAMapFinds) {
    std::mt19937 random{7};
    RegionIndex index;
    std::map<std::uint32_t, const Region*> model;
    for (int step = 0; step < 5000; ++step) {
        const std::uint32_t chosen = (random() % 8 + 1) * 1024 + random() % 6 - 3;
        if (model.erase(chosen) != 0) {
            index.erase(chosen);
            ASSERT_EQ(index.find(chosen), nullptr);
        } else {
            model[chosen] = &index.insert(chosen, std::make_unique<Region>());
        }
        for (const auto& [number, region] : model) ASSERT_EQ(index.find(number), region);
    }
}

TEST(MemoryTable, AType2WindowServesOnlyItsOwnQp) {
    Node node;
    const Buffer& buffer = node.add(Bytes(64));
    const Key key = node.memory.add_window(Node::pd, Region::Kind::window_type2).value()->key;
    ASSERT_TRUE(
        node.memory.bind_window({key, IBV_ACCESS_REMOTE_READ, buffer.iova(), 8, {}, buffer.key()}, owner));
    EXPECT_TRUE(node.memory.resolve(key, buffer.iova(), 8, IBV_ACCESS_REMOTE_READ, owner));
    EXPECT_EQ(node.memory.resolve(key, buffer.iova(), 8, IBV_ACCESS_REMOTE_READ, {Node::pd, QpId{2}}).error(),
              AccessError::wrong_owner);
    EXPECT_EQ(node.memory.resolve(key, buffer.iova(), 8, local_read, owner).error(), AccessError::wrong_kind);
}

TEST(AddressSpace, BothMethodsFindHolesAndMissingRights) {
    const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    auto* start = static_cast<std::byte*>(
        mmap(nullptr, 4 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    ASSERT_EQ(mprotect(start + page, page, PROT_READ), 0);
    ASSERT_EQ(mprotect(start + 2 * page, page, PROT_NONE), 0);
    for (const MappingCheck method : {MappingCheck::automatic, MappingCheck::proc_maps}) {
        AddressSpace space{method};
        EXPECT_TRUE(space.check({start, page}, true));
        EXPECT_TRUE(space.check({start, 2 * page}, false));
        EXPECT_FALSE(space.check({start, page + 1}, true));
        EXPECT_FALSE(space.check({start, 2 * page + 1}, false));
        EXPECT_EQ(space.check({pointer_from(8), 1}, false).error(), std::errc::bad_address);
        EXPECT_TRUE(space.check(PageList{{start + 3 * page, start}, page, 1}, 2 * page - 1, true));
        EXPECT_FALSE(space.check(PageList{{start + 3 * page, start + page}, page, 1}, page, true));
    }
    munmap(start, 4 * page);
}

// The ranges begin and end near the edges of entries at every level of the tree.
TEST(RegisteredPages, ForbidsExactlyWhatAModelForbids) {
    using Pages = RegisteredPages;
    struct Watched {
        PageRange range;
        Pages::Time since;
        std::vector<std::pair<PageRange, Pages::Effects>> changes;

        [[nodiscard]] bool allows(std::uint64_t page, bool for_writing) const {
            bool has_right = true;
            for (const auto& [changed, effects] : changes) {
                if (!changed.overlaps({page, page + 1})) continue;
                if (effects == Pages::loses) return false;
                has_right = (effects & (for_writing ? Pages::allows_write : Pages::allows_read)) != 0;
            }
            return has_right;
        }
    };
    constexpr std::array kinds{Pages::loses, Pages::denies_read | Pages::denies_write,
                               Pages::allows_read | Pages::denies_write,
                               Pages::allows_read | Pages::allows_write};
    std::mt19937_64 random{1};
    const auto any_page = [&] {
        std::uint64_t page = 0;
        for (int level = 0; level < 4; ++level) page = page << 9 | std::array{0U, 1U, 511U}[random() % 3];
        return page;
    };
    const auto any_range = [&] {
        const std::uint64_t one = any_page();
        const std::uint64_t other = random() % 2 == 0 ? any_page() : one ^ (random() % 2);
        return PageRange{std::min(one, other), std::max(one, other) + 1};
    };
    const auto pages = std::make_unique<Pages>();
    std::vector<Watched> model;
    for (int round = 0; round < 1500; ++round) {
        const PageRange range = any_range();
        ASSERT_EQ(pages->any_in(range), std::ranges::any_of(model, [&](const Watched& each) {
                      return each.range.overlaps(range);
                  }));
        if (round % 3 == 0) {
            ASSERT_TRUE(pages->make_room(range));
            pages->add(range);
            model.push_back({range, pages->now()});
            if (model.size() > 4) {
                pages->remove(model.front().range);
                model.erase(model.begin());
            }
        } else {
            const Pages::Effects effects = kinds[random() % kinds.size()];
            const bool happens = random() % 4 != 0;
            pages->end_changes(pages->begin_change(range, effects), happens ? Pages::all_effects : 0);
            for (Watched& each : std::span{model}.first(happens ? model.size() : 0))
                each.changes.emplace_back(range, effects);
        }
        for (int probe = 0; probe < 30; ++probe) {
            const std::uint64_t page = any_page();
            const MutableBytes bytes{pointer_from(page << PageRange::shift), 8};
            const bool for_writing = probe % 2 == 0;
            bool is_registered = false;
            for (const Watched& each : model) {
                if (!each.range.overlaps({page, page + 1})) continue;
                is_registered = true;
                ASSERT_EQ(pages->begin_access(bytes, for_writing, each.since),
                          each.allows(page, for_writing));
            }
            ASSERT_EQ(pages->any_at(address_of(bytes.data()), bytes.size()), is_registered);
        }
    }
}

TEST(RegisteredPages, AChangeUnderWayConcernsOnlyOlderRegions) {
    const auto pages = std::make_unique<RegisteredPages>();
    const PageRange range{7, 8};
    const MutableBytes bytes{pointer_from(range.first << PageRange::shift), 1};
    ASSERT_TRUE(pages->make_room(range));
    pages->add(range);
    const auto before = pages->now();
    const auto changes = pages->begin_change(range, RegisteredPages::loses);
    const auto meanwhile = pages->now();
    EXPECT_FALSE(pages->begin_access(bytes, false, before));
    pages->end_changes(changes, RegisteredPages::all_effects);
    pages->end_changes(pages->begin_change(range, RegisteredPages::allows_read),
                       RegisteredPages::all_effects);
    EXPECT_FALSE(pages->begin_access(bytes, false, before));
    EXPECT_TRUE(pages->begin_access(bytes, false, meanwhile));
}

TEST(Atomics, MaskedAddMatchesABitByBitAdder) {
    std::mt19937_64 random{1};
    for (int round = 0; round < 2000; ++round) {
        const std::uint64_t value = random();
        const std::uint64_t bits = random();
        const AtomicOperation add{.operand = random(), .mask = bits & random()};
        std::uint64_t expected = 0;
        for (std::uint64_t bit = 0, carry = 0; bit < 64; ++bit) {  // RFC 7306 §5.1.1
            const std::uint64_t sum = carry + (value >> bit & 1) + (add.operand >> bit & 1);
            expected |= (sum & 1) << bit;
            carry = (add.mask >> bit & 1) != 0 ? 0 : sum >> 1;
        }
        ASSERT_EQ(add.applied_to(value), expected);
    }
}

TEST(Atomics, MaskedSwapComparesAndChangesOnlyTheMaskedBits) {
    const AtomicOperation swap{
        .is_swap = true, .operand = 0xaaaa, .mask = 0xff00, .compare = 0x34, .compare_mask = 0xff};
    EXPECT_EQ(swap.applied_to(0x1234), 0xaa34);
    EXPECT_EQ(swap.applied_to(0x1235), 0x1235);
}

TEST(SendQueue, FreesSlotsExactlyAsAModelOfACardDoes) {
    for (unsigned seed = 1; seed <= 40; ++seed) {
        std::mt19937 random{seed};
        const std::size_t depth = 1 + random() % 20;
        Node node(depth);
        std::deque<std::pair<std::uint64_t, bool>> slots;  // Id, and whether it is signaled.
        std::size_t finished = 0;
        std::deque<std::uint64_t> completions;
        for (int step = 0; step < 1000; ++step) {
            ASSERT_EQ(node.qp.sends().full(), slots.size() == depth) << "seed " << seed;
            ASSERT_EQ(node.cq.empty(), completions.empty()) << "seed " << seed;
            const auto choice = random() % 3;
            if (choice == 0 && slots.size() < depth) {
                const bool signaled = random() % 4 == 0 || slots.size() + 1 == depth;
                node.post({}, {}, signaled);
                slots.emplace_back(node.last_id, signaled);
            } else if (choice == 1 && finished < slots.size()) {
                node.qp.complete_send(IBV_WC_SUCCESS);
                if (slots[finished].second) completions.push_back(slots[finished].first);
                ++finished;
            } else if (choice == 2 && !completions.empty()) {
                ASSERT_EQ(node.cq.pop().wc.wr_id, completions.front()) << "seed " << seed;
                for (; !slots.empty() && slots.front().first <= completions.front(); --finished)
                    slots.pop_front();
                completions.pop_front();
            }
        }
    }
}

TEST(SendQueue, IsStuckOnlyWhenFullOfUnsignaledRequestsAndAFlushCompletesThose) {
    Node node{3};
    for (int i = 0; i < 3; ++i) {
        EXPECT_FALSE(node.qp.sends().is_stuck());
        node.post({}, {}, false);
    }
    EXPECT_TRUE(node.qp.sends().is_stuck());
    node.qp.set_state(IBV_QPS_ERR);
    EXPECT_THAT(node.statuses(), ElementsAre(IBV_WC_WR_FLUSH_ERR, IBV_WC_WR_FLUSH_ERR, IBV_WC_WR_FLUSH_ERR));
}

TEST(ReceiveQueue, KeepsOrderAndRaisesItsLimitAsAModelDoesWhileResized) {
    log::set_level(log::Level::off);
    for (unsigned seed = 1; seed <= 40; ++seed) {
        std::mt19937 random{seed};
        Recorder recorder;
        ReceiveQueue queue{Node::pd, 4, 3};
        std::deque<std::uint64_t> model;
        std::size_t depth = 4;
        std::size_t limit = 0;
        std::size_t events = 0;
        for (std::uint64_t id = 0; id < 1000; ++id) {
            const auto choice = random() % 8;
            if (choice < 4) {
                std::array<ibv_sge, 3> sges{{{id, 1, 0}, {id, 2, 0}, {id, 3, 0}}};
                const bool posted =
                    queue.post({id, nullptr, sges.data(), static_cast<int>(id % 4)}).has_value();
                ASSERT_EQ(posted, model.size() < depth) << "seed " << seed;
                if (posted) model.push_back(id);
            } else if (choice < 7) {
                Receive receive;
                ASSERT_EQ(queue.take(receive), !model.empty()) << "seed " << seed;
                if (model.empty()) continue;
                ASSERT_EQ(receive.id, model.front());
                ASSERT_EQ(receive.capacity, receive.id % 4 * (receive.id % 4 + 1) / 2);
                for (const Sge& sge : receive.sges()) ASSERT_EQ(number(sge.iova), receive.id);
                model.pop_front();
                if (model.size() < limit) events += std::exchange(limit, 0) != 0 ? 1 : 0;
            } else {
                const std::uint32_t wanted = 1 + random() % 12;
                ASSERT_EQ(queue.resize(wanted).has_value(), wanted >= model.size()) << "seed " << seed;
                if (wanted >= model.size()) depth = wanted;
                queue.arm(limit = random() % 3, recorder);
            }
            ASSERT_EQ(recorder.events.size(), events) << "seed " << seed;
        }
    }
}

TEST(Queues, RoundingNeverGrantsLessOrPassesTheLimit) {
    EXPECT_EQ(granted_depth(QueueRounding::exact, 4094, 8190), 4094);
    EXPECT_EQ(granted_depth(QueueRounding::power_of_two_minus_one, 4094, 8190), 4095);
    EXPECT_EQ(granted_depth(QueueRounding::power_of_two_minus_one, 4095, 8190), 4095);
    EXPECT_EQ(granted_depth(QueueRounding::power_of_two_minus_one, 4096, 8190), 8190);
}

TEST(CompletionQueue, RaisesEventsExactlyAsAModelOfModerationDoes) {
    for (unsigned seed = 1; seed <= 60; ++seed) {
        std::mt19937 random{seed};
        Recorder recorder;
        CompletionQueue cq{2000, recorder};
        const Moderation moderation{static_cast<std::uint16_t>(random() % 5), random() % 4 * 10us};
        cq.moderate(moderation);
        bool for_any = false;
        bool for_solicited = false;
        int waiting = 0;
        int events = 0;
        const auto fire = [&] {
            ++events;
            for_any = for_solicited = false;
            waiting = 0;
        };
        for (std::uint64_t id = 0; id < 500; ++id) {
            const auto choice = random() % 10;
            if (choice < 2) {
                (choice == 0 ? for_any : for_solicited) = true;
                cq.arm(choice == 1);
            } else if (choice == 2 && recorder.timer) {
                cq.on_timer();
                fire();
            } else {
                const bool failed = random() % 20 == 0;
                const bool solicited = random() % 2 == 0;
                cq.push({.wc = {.wr_id = id, .status = failed ? IBV_WC_GENERAL_ERR : IBV_WC_SUCCESS}},
                        solicited);
                ASSERT_EQ(cq.pop().wc.wr_id, id) << "a completion is never hidden";
                const bool counts = for_any || (for_solicited && (solicited || failed));
                if (counts && (failed || moderation.period == 0us || ++waiting == moderation.count)) fire();
            }
            ASSERT_EQ(recorder.notifications, events) << "seed " << seed;
            ASSERT_EQ(recorder.timer.has_value(), waiting != 0)
                << "an event is never stranded; seed " << seed;
        }
    }
}

TEST(CompletionQueue, AnOverrunIsReportedOnceAndKeepsWhatCameBefore) {
    Recorder recorder;
    CompletionQueue cq{2, recorder};
    for (std::uint64_t id = 0; id < 5; ++id) cq.push({.wc = {.wr_id = id}}, false);
    EXPECT_THAT(recorder.events, ElementsAre(IBV_EVENT_CQ_ERR));
    EXPECT_EQ(cq.pop().wc.wr_id, 0);
    EXPECT_EQ(cq.pop().wc.wr_id, 1);
    EXPECT_TRUE(cq.empty());
}

}  // namespace
}  // namespace weft::test
