#include "roce/attributes.hpp"

#include <cstring>
#include <optional>

#include "core/queues/queue_pair.hpp"
#include "core/settings/refusal.hpp"

namespace weft::roce {
namespace {

// The names are indexed by the bits of `ibv_qp_attr_mask`.
constexpr auto attribute_names = std::to_array({"STATE",
                                                "CUR_STATE",
                                                "EN_SQD_ASYNC_NOTIFY",
                                                "ACCESS_FLAGS",
                                                "PKEY_INDEX",
                                                "PORT",
                                                "QKEY",
                                                "AV",
                                                "PATH_MTU",
                                                "TIMEOUT",
                                                "RETRY_CNT",
                                                "RNR_RETRY",
                                                "RQ_PSN",
                                                "MAX_QP_RD_ATOMIC",
                                                "ALT_PATH",
                                                "MIN_RNR_TIMER",
                                                "SQ_PSN",
                                                "MAX_DEST_RD_ATOMIC",
                                                "PATH_MIG_STATE",
                                                "CAP",
                                                "DEST_QPN"});

constexpr int rc_only = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC |
                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
constexpr int connected_only = IBV_QP_ACCESS_FLAGS | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                               IBV_QP_RQ_PSN | IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE;

// A rule names the attributes of every service. Each service then leaves out those that it does not have.
int attributes_of(Service service) {
    if (service == Service::ud) return ~(rc_only | connected_only);
    return service == Service::uc ? ~(rc_only | IBV_QP_QKEY) : ~IBV_QP_QKEY;
}

struct Rule {
    ibv_qp_state from;
    ibv_qp_state to;
    int required;
    int optional;
};

constexpr int identity = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS;
constexpr int while_sending = IBV_QP_CUR_STATE | IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS | IBV_QP_ALT_PATH |
                              IBV_QP_PATH_MIG_STATE | IBV_QP_MIN_RNR_TIMER;

constexpr auto rules = std::to_array<Rule>({
    {IBV_QPS_RESET, IBV_QPS_INIT, identity, 0},
    {IBV_QPS_INIT, IBV_QPS_INIT, 0, identity},
    {IBV_QPS_INIT, IBV_QPS_RTR,
     IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
         IBV_QP_MIN_RNR_TIMER,
     IBV_QP_PKEY_INDEX | IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS | IBV_QP_ALT_PATH},
    {IBV_QPS_RTR, IBV_QPS_RTS,
     IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
     while_sending},
    {IBV_QPS_RTS, IBV_QPS_RTS, 0, while_sending},
    {IBV_QPS_RTS, IBV_QPS_SQD, 0, IBV_QP_EN_SQD_ASYNC_NOTIFY},
    {IBV_QPS_SQD, IBV_QPS_SQD, 0, identity | rc_only | IBV_QP_AV | IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE},
    {IBV_QPS_SQD, IBV_QPS_RTS, 0, while_sending},
    {IBV_QPS_SQE, IBV_QPS_RTS, 0, IBV_QP_CUR_STATE | IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS},
});

std::optional<Rule> rule_for(ibv_qp_state from, ibv_qp_state to) {
    if (to == IBV_QPS_RESET || to == IBV_QPS_ERR) return Rule{from, to, 0, 0};
    for (const Rule& rule : rules) {
        if (rule.from == from && rule.to == to) return rule;
    }
    return std::nullopt;
}

std::string names_of(int mask) {
    std::string names;
    for (unsigned bit = 0; bit < 32; ++bit) {
        if ((static_cast<unsigned>(mask) >> bit & 1) == 0) continue;
        if (!names.empty()) names += ", ";
        names += bit < attribute_names.size() ? fmt::format("IBV_QP_{}", attribute_names.at(bit))
                                              : fmt::format("bit {}", bit);
    }
    return names;
}

Result<> check_values(const ibv_qp_attr& change, int mask) {
    struct Range {
        int bit;
        const char* name;
        std::uint32_t value;
        std::uint32_t low;
        std::uint32_t high;
    };
    // A field outside the mask may be uninitialised, and then need not hold a value of its enum.
    std::uint32_t path_mtu = 0;
    std::memcpy(&path_mtu, &change.path_mtu, sizeof path_mtu);
    const auto ranges = std::to_array<Range>({
        {IBV_QP_PATH_MTU, "path_mtu", path_mtu, IBV_MTU_256, IBV_MTU_4096},
        {IBV_QP_DEST_QPN, "dest_qp_num", change.dest_qp_num, 0, mask_24},
        {IBV_QP_TIMEOUT, "timeout", change.timeout, 0, 31},
        {IBV_QP_MIN_RNR_TIMER, "min_rnr_timer", change.min_rnr_timer, 0, 31},
        {IBV_QP_RETRY_CNT, "retry_cnt", change.retry_cnt, 0, 7},
        {IBV_QP_RNR_RETRY, "rnr_retry", change.rnr_retry, 0, 7},
    });
    for (const Range& range : ranges) {
        if ((mask & range.bit) == 0 || (range.value >= range.low && range.value <= range.high)) continue;
        return refuse(std::errc::invalid_argument, "ibv_modify_qp: {} is {}, but must be from {} to {}",
                      range.name, range.value, range.low, range.high);
    }
    if ((mask & IBV_QP_PATH_MIG_STATE) != 0 && change.path_mig_state != IBV_MIG_MIGRATED) {
        return refuse(std::errc::operation_not_supported, "ibv_modify_qp: weft has no alternate paths");
    }
    return {};
}

}  // namespace

Result<> check_modify(Service service, ibv_qp_state from, ibv_qp_state to, const ibv_qp_attr& change,
                      int mask) {
    constexpr auto invalid = std::errc::invalid_argument;
    const auto rule = rule_for(from, to);
    if (!rule) {
        return refuse(invalid,
                      "ibv_modify_qp: a QP cannot go from {} to {}; the way is RESET, INIT, RTR, RTS",
                      name_of(from), name_of(to));
    }
    const int known = attributes_of(service);
    if (const int missing = rule->required & known & ~mask; missing != 0) {
        return refuse(invalid, "ibv_modify_qp: {} to {} also needs {}", name_of(from), name_of(to),
                      names_of(missing));
    }
    if (const int surplus = mask & ~(((rule->required | rule->optional) & known) | IBV_QP_STATE);
        surplus != 0) {
        return refuse(invalid, "ibv_modify_qp: {} to {} does not take {} on this type of QP", name_of(from),
                      name_of(to), names_of(surplus));
    }
    return check_values(change, mask);
}

Duration rnr_delay(std::uint8_t code) {
    // In units of 10 µs the codes run 1, 2, 3, 4, 6, 8, 12, 16..., and 0 stands for the longest, 32.
    const unsigned step = code == 0 ? 32 : code;
    const unsigned units = step == 1 ? 1 : (2 + step % 2) << (step / 2 - 1);
    return std::chrono::microseconds{10} * units;
}

}  // namespace weft::roce
