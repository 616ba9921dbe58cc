// A QP under iWARP's rules. It has no address of its own: rdma_cm joins it to a connection.
#pragma once

#include "provider/engine/protocol.hpp"
#include "provider/iwarp/stack.hpp"

namespace weft::provider::iwarp {

class Connection;

class IwarpQp final : public QpDriver {
public:
    IwarpQp(Stack& stack, QueuePair& qp, const WorkerRef& worker, ibv_qp_attr& attributes);
    ~IwarpQp() override;

    // Returns the QP with this number, if it can be given a connection.
    static Result<IwarpQp*> find_free(Stack& stack, std::uint32_t number);

    [[nodiscard]] QueuePair& core() const { return qp_; }
    [[nodiscard]] Worker& worker() const { return worker_.get(); }
    // Brings the QP to RTS, as Linux's iWARP connection manager does.
    void attach(Connection& connection, mpa::ReadDepths depths, DataPath path);
    void detach();
    void resume();
    // A connection stays with the parent, so the child marks its QP as inherited.
    void after_fork_in_child() { is_inherited_ = connection_ != nullptr; }

    Result<ibv_qp_state> check_modify(const ibv_qp_attr& attributes, int mask, ibv_qp_state next) override;
    void on_modified() override;
    [[nodiscard]] Address peer() const override;
    [[nodiscard]] DataPath path() const override { return path_; }
    [[nodiscard]] ProtocolKind protocol() const override { return ProtocolKind::iwarp; }
    [[nodiscard]] bool is_inherited() const override { return is_inherited_; }
    void update_counters() override;
    void on_fatal(std::string_view reason) override;
    bool cut(std::string_view reason) override;
    Result<> admit(const ibv_send_wr& posted, SendRequest& request) override;
    void on_posted() override;

private:
    Stack& stack_;
    QueuePair& qp_;
    const WorkerRef& worker_;
    ibv_qp_attr& attributes_;
    Connection* connection_ = nullptr;
    Address last_peer_;
    DataPath path_ = DataPath::none;
    bool is_inherited_ = false;
};

}  // namespace weft::provider::iwarp
