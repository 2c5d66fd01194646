#pragma once

#include <string>
#include <vector>

#include "messages/plan/op.hpp"
#include "messages/values/constant.hpp"

namespace jumar {

/// Where memory lies or work runs. A plan for the host profile uses only Host.
enum class Side : uint8_t { Host, Device };

struct PlanBuffer {
  enum class Home : uint8_t {
    Input,     // the request's input `index`, never written
    Output,    // the request's output `index`
    Constant,  // Plan::constants[index]
    Arena,     // working memory
    Box,       // a jumar::Value that lives as long as the launch
  };
  Home home = Home::Arena;
  int index = 0;
  Side side = Side::Host;
  bool boxed = false;  // kernels get a Value*, not bytes
  Size bytes;
  /// Arena buffers, earlier in Plan::buffers, that this one must not overlap. Binding puts it at the first aligned
  /// offset past them all, so the layout is safe at every size.
  std::vector<int> above;
  /// An output may extend an input in place, at the same address. No command writes its first `kept` bytes.
  Size kept;
};

struct Operand {
  int buffer = 0;
  Size offset;  // in bytes
};

struct Command {
  enum class Kind : uint8_t { Kernel, Copy, Record, Wait };
  Kind kind = Kind::Kernel;
  int device = 0;
  int stream = 0;
  Side side = Side::Host;  // where a kernel runs
  int kernel = -1;         // in Plan::kernels
  int event = -1;
  std::vector<Operand> inputs;  // a copy has one of each
  std::vector<Operand> outputs;
  Size bytes;                // what a copy moves, unless its value is boxed
  std::vector<int> origins;  // in Plan::origins
};

/// An ONNX node, for errors and reports.
struct Origin {
  std::string name;
  std::string op_type;
};

/// One slice, ready to bind to sizes. Commands are in launch order, with each record before its waits.
struct Plan {
  std::vector<Type> inputs;
  std::vector<Type> outputs;
  std::vector<Kernel> kernels;  // each distinct descriptor once
  std::vector<ConstantPtr> constants;
  std::vector<PlanBuffer> buffers;
  std::vector<Command> commands;
  std::vector<Origin> origins;
  int streams = 1;
  int events = 0;
  bool notifies = false;  // the events are notifies: each record has one wait
};

}  // namespace jumar
