"""tshark's reading of a capture, in the words of `weft decode --json`."""

from xml.etree import ElementTree

from support.capture import tshark

# tshark's guesses at what lies above RDMA, and at a RoCE source port, are not wanted. Nor is its
# waiting for ever behind a gap.
OPTIONS = [
    "--disable-protocol", "rpcordma", "--disable-protocol", "tftp", "-otcp.reassemble_out_of_order:FALSE",
    "-dudp.port==8472,vxlan"]

IWARP_OPS = ["write", "read-request", "read-response", *["send"] * 4, "terminate", "immediate", "immediate",
             "atomic-request", "atomic-response"]
ROCE_OPS = [*["send"] * 6, *["write"] * 6, "read-request", *["read-response"] * 4, "ack", "atomic-response",
            "atomic-request", "atomic-request", None, "send", "send"]
CM_OPS = ["request", "wait", "reject", "reply", "ready", "disconnect-request", "disconnect-reply"]

# tshark 4.0 takes a CM request's flow label and packet rate from the wrong bits, so those are left out.
KEYS = {
    "iwarp_mpa.": {
        "marker_flag": "wants_markers", "crc_flag": "wants_crc", "rej_flag": "rejected", "rev": "revision",
        "pdlength": "private_length", "ulpdulength": "ulpdu_length"},
    "iwarp_ddp.": {
        "tagged_flag": "tagged", "last_flag": "last", "dv": "ddp_version", "stag": "stag",
        "tagged_offset": "tagged_offset", "qn": "queue", "msn": "msn", "mo": "message_offset"},
    "iwarp_rdma.": {
        "version": "rdmap_version", "opcode": "opcode", "inval_stag": "invalidate_stag",
        "sinkstag": "sink_stag", "sinkto": "sink_offset", "rdmardsz": "read_length", "srcstag": "source_stag",
        "srcto": "source_offset", "term_layer": "error_layer", "term_etype_ddp": "error_type",
        "term_errcode_ddp_tagged": "error_code", "term_errcode_ddp_untagged": "error_code",
        "atomic.opcode": "atomic_code", "atomic.request_identifier": "identifier",
        "atomic.remote_stag": "stag", "atomic.remote_tagged_offset": "tagged_offset",
        "atomic.add_data": "operand", "atomic.swap_data": "operand", "atomic.compare_data": "compare",
        "atomic.original_request_identifier": "identifier", "atomic.original_remote_data_value": "original"},
    "infiniband.": {
        "bth.opcode": "opcode", "bth.se": "solicited", "bth.padcnt": "pad_count", "bth.p_key": "pkey",
        "bth.destqp": "qp", "bth.a": "ack_request", "bth.psn": "psn", "deth.q_key": "qkey",
        "deth.srcqp": "source_qp", "reth.va": "iova", "reth.r_key": "rkey", "reth.dmalen": "dma_length",
        "atomiceth.swapdt": "operand", "atomiceth.cmpdt": "compare", "aeth.syndrome": "syndrome",
        "aeth.msn": "msn", "atomicacketh.origremdt": "original", "immdt": "immediate",
        "bth.m": "migreq", "bth.tver": "transport_version", "aeth.syndrome.opcode": "ack_type",
        "aeth.syndrome.credit_count": "credits", "aeth.syndrome.timer": "rnr_timer",
        "aeth.syndrome.error_code": "nak_code",
        "ieth": "invalidate_rkey", "mad.transactionid": "transaction", "mad.attributeid": "attribute"},
    "infiniband.cm.": {
        "req": "local_id", "req.serviceid": "service_id", "req.localqpn": "cm_qp",
        "req.startpsn": "first_psn", "req.responderres": "responder_resources",
        "req.initdepth": "initiator_depth", "req.pppmtu": "path_mtu",
        "req.localcaguid": "guid", "rep.localcaguid": "guid", "req.prim_locallid": "local_lid",
        "req.prim_remotelid": "remote_lid", "req.prim_sl": "service_level", "req.prim_hoplim": "hop_limit",
        "req.prim_subnetlocal": "subnet_local", "rep.failoveracc": "failover",
        "rej.rejinfolen": "info_length",
        "req.retrcount": "retry_count", "req.rnrretrcount": "rnr_retry_count",
        "req.prim_localacktout": "ack_timeout", "rep": "local_id", "rep.remotecommid": "remote_id",
        "rep.localqpn": "cm_qp", "rep.startpsn": "first_psn", "rep.respres": "responder_resources",
        "rep.initdepth": "initiator_depth", "rej.reason": "reason", "req.remoteqpneecn": "cm_qp",
        **{f"{message}.{side}commid": f"{side}_id"
           for message in ("rtu", "rej", "dreq", "drsp") for side in ("local", "remote")}},
}
KEY_OF = {prefix + name: key for prefix, names in KEYS.items() for name, key in names.items()}
STARTS = {"iwarp_mpa.req": "mpa-request", "iwarp_mpa.rep": "mpa-reply", "iwarp_mpa.fpdu": None,
          "infiniband.bth": None}


def _op(message, is_roce):
    if not is_roce:
        return IWARP_OPS[message["opcode"]] if "opcode" in message else "invalid"
    if "attribute" in message:
        return "cm-" + CM_OPS[message["attribute"] - 0x10]
    op = ROCE_OPS[message["opcode"] % 32]
    return "nak" if op == "ack" and message["syndrome"] >= 32 else op


def _messages_in(packet):
    # In a tunnel, the last field of a name is the innermost.
    shown = {field.get("name"): field.get("show") for field in packet.iter("field")}
    is_roce = "infiniband.bth" in shown
    is_ipv4 = [layer for layer in shown["frame.protocols"].split(":") if layer in ("ip", "ipv6")][-1] == "ip"
    ends = {
        end: (shown[f"ip.{end}"] if is_ipv4 else f"[{shown[f'ipv6.{end}']}]") + ":" +
        shown[f"{'udp' if is_roce else 'tcp'}.{end}port"] for end in ("src", "dst")}
    messages = []
    for field in packet.iter("field"):
        name = field.get("name")
        if name in STARTS:
            messages.append({"frame": int(shown["frame.number"]), **ends, "op": STARTS[name]})
            if not is_roce:  # tshark does not check an ICRC.
                messages[-1]["crc"] = "off"
        elif name == "iwarp_mpa.crc_check":
            messages[-1]["crc"] = "ok" if "Good" in field.get("showname") else "bad"
        elif name in KEY_OF and field.get("value"):
            messages[-1][KEY_OF[name]] = int(field.get("value"), 16)
    return [{**message, "op": message["op"] or _op(message, is_roce)} for message in messages]


def messages_of_tshark(path):
    document = ElementTree.fromstring(tshark(path, *OPTIONS, "-Y", "iwarp_mpa || infiniband", "-T", "pdml"))
    return [message for packet in document.iter("packet") for message in _messages_in(packet)]


def narrowed(ours, theirs):
    """Our message, with just the keys that tshark's has."""
    def number(value):
        return int(value, 16) if isinstance(value, str) and value.startswith("0x") else value
    return {key: number(ours.get(key)) for key in theirs}


def assert_agreement(ours, theirs):
    assert theirs and len(ours) == len(theirs)
    for our, their in zip(ours, theirs):
        assert narrowed(our, their) == their
