#pragma once

// The one table of the host's costs, in nanoseconds on one thread. The figures are rough. They rank one fusion or
// placement against another, and say how many threads a kernel is worth.

namespace jumar::hal::cpu::costs {

/// To start a kernel, and each loop nest within it.
constexpr double kKernel = 150;
constexpr double kLoopNest = 20;

/// For each byte that a kernel reads from memory or writes to it.
constexpr double kByte = 0.03;
/// For each element that is loaded or stored, if it is in the cache. No kernel moves its data faster.
constexpr double kCachedAccess = 0.025;

/// For each element of an instruction such as Add.
constexpr double kCheapElement = 0.015;
/// For each element of an instruction such as Exp.
constexpr double kCostlyElement = 0.15;
/// For each multiplication or addition within a matrix product.
constexpr double kMatrixFlop = 0.01;

/// Less work than this is not worth handing to another thread.
constexpr double kWorthAThread = 2500;

}  // namespace jumar::hal::cpu::costs
