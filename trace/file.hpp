// Chooses the file that one process's trace goes to, and writes it so that no failure harms the process.
#pragma once

#include <string>

#include "core/base/bytes.hpp"
#include "core/base/system.hpp"

namespace weft::trace {

// Each error is one line for the user.
class File {
public:
    // This is called before a run. It leaves a capture with no packets under `name`, unless a running process
    // writes there.
    static Result<void, std::string> prepare(const std::string& name);
    // Takes `name` if no process has, and otherwise a new file with this process's ID in its name.
    static Result<File, std::string> claim(const std::string& name);

    [[nodiscard]] const std::string& name() const { return name_; }
    [[nodiscard]] std::uint64_t size() const { return size_; }
    // After a failure, the file ends with the last block that fitted.
    Result<> write(ByteView blocks);

private:
    enum class Type : std::uint8_t { regular, pipe, device };

    static Result<File> open(std::string name, int flags);
    [[nodiscard]] bool lock() const;
    [[nodiscard]] bool is_free() const;
    [[nodiscard]] Result<long> write_some(ByteView bytes) const;

    sys::Descriptor descriptor_;
    std::string name_;
    Type type_ = Type::regular;
    std::uint64_t size_ = 0;
};

}  // namespace weft::trace
