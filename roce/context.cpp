#include "roce/context.hpp"

namespace weft::roce {

std::string_view explain(ibv_wc_status status) {
    switch (status) {
        case IBV_WC_RETRY_EXC_ERR:
            return "the peer did not answer: it has gone, or its QP number, GID or PSN is not the one given";
        case IBV_WC_RNR_RETRY_EXC_ERR:
            return "the peer has no receive posted; an rnr_retry of 7 waits for one";
        case IBV_WC_REM_ACCESS_ERR: return "the peer refused a request's rkey, range or rights";
        case IBV_WC_REM_INV_REQ_ERR:
            return "the peer refused a request: too long for its receive, misaligned, beyond its "
                   "max_dest_rd_atomic, or cut to another path_mtu";
        case IBV_WC_REM_OP_ERR: return "the peer could not use its own receive buffer";
        case IBV_WC_BAD_RESP_ERR:
            return "the peer's response does not fit the request; is path_mtu the same there?";
        case IBV_WC_LOC_LEN_ERR: return "a UD message is longer than the port's active_mtu";
        case IBV_WC_LOC_QP_OP_ERR: return "a Read or atomic is due, but max_rd_atomic is 0";
        case IBV_WC_MW_BIND_ERR:
            return "a bind, register or invalidate request names a key that does not allow it";
        default: return "a request's own lkey, range or rights are wrong";
    }
}

}  // namespace weft::roce
