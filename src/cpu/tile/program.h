// The form in which the CPU runs a region. Two of the region's loops become the rows and columns of
// a tile that fits the first-level cache, and each instruction works on a whole tile.
#pragma once

#include <array>
#include <vector>

#include "backend/regions.h"
#include "cpu/simd/chains.h"

namespace burnish::cpu {

constexpr int kNone = -1;

/// Along which of a tile's axes a value changes. It is kept only once for each such position.
enum class Varies : uint8_t { never = 0, by_column = 1, by_row = 2, by_both = 3 };

constexpr Varies operator|(Varies a, Varies b) {
  return static_cast<Varies>(static_cast<unsigned>(a) | static_cast<unsigned>(b));
}

/// The result of an instruction, a constant, a symbol, or where a loop stands.
struct Local {
  int id = kNone;
  Varies varies = Varies::never;
  /// Of an element, in bytes.
  uint8_t width = sizeof(int64_t);

  bool exists() const { return id != kNone; }
};

/// coefficient * left * right, of locals that never vary.
struct Product {
  int64_t coefficient = 0;
  int left = kNone;
  int right = kNone;
};

/// Where a tile lies in an operand: an element is at start + row * row_step + column * column_step,
/// or with `offsets` in place of the last term. It is touched only where both guards are 0 or more.
struct Access {
  int operand = kNone;
  /// This and `row_guard` are the same along a row.
  Local start;
  Local row_step;
  Local column_step;
  Local offsets;
  Local row_guard;
  Local guard;
};

struct Instruction {
  enum class Code : uint8_t {
    polynomial,  // the sum of products [first, last)
    iota,        // args[0] + the column
    compute,     // `routine` of args; straight into the access `first`, if there is one
    chain,       // the chain `first`, in place of its members, which follow
    fold,        // `routine` combines args[0] into args[1]
    load,        // from the access `first`; straight into the access `last`, if there is one
    place,       // a load of rows that are contiguous and evenly spaced, with no guard
    store,       // args[0] to the access `first`
    anchor,      // the tile of a matrix product
    subscript,  // clamps args[0] to the extent args[1] under the guard args[2]; blames node `first`
    begin_loop,  // over the reduced loops; `last` is its end_loop
    end_loop,    // `first` is its begin_loop
  };
  Code code = Code::compute;
  /// Its extent, and the local that it defines, if any. Work that varies only by row is done as if
  /// the rows were columns.
  Local result;
  std::array<Local, 3> args;
  Routine routine = nullptr;
  Operation operation;
  /// What does the same in a chain.
  Link::Op link = Link::Op::none;
  int first = kNone;
  int last = kNone;
  /// Which register holds a result that varies.
  int holder = kNone;
};

/// Consecutive instructions as one pass. Where a tile is too small for that, they run one by one.
struct Chain {
  struct Step {
    Link::Op op = Link::Op::none;
    /// What it reads, or for a store, the member's result.
    Local operand;
    size_t member = 0;
  };
  size_t members = 0;
  std::vector<Step> steps;
};

/// Which loops of a region are the axes of its tiles. There are no rows without columns.
struct TileAxes {
  int row = kNone;
  int column = kNone;

  /// How a value varies that fills a tile with columns.
  Varies whole() const { return row == kNone ? Varies::by_column : Varies::by_both; }
};

struct TileProgram {
  std::vector<Instruction> instructions;
  std::vector<Product> products;
  std::vector<Access> accesses;
  std::vector<Chain> chains;
  ChainRoutine run_chain = nullptr;
  /// What each local starts as. The first are the loops' positions.
  std::vector<int64_t> initial;
  /// Pairs of a local and the symbol that it stands for.
  std::vector<std::pair<int, int>> symbols;
  int registers = 0;
  /// How often it goes over a whole tile, and the bytes of the widest values that it then has.
  int passes = 0;
  int widest = 1;
};

/// With `resident`, one tile must span all the reduced loops. Then nothing is computed twice;
/// otherwise each reduction is a pass of its own that computes again what it needs.
TileProgram compile_tiles(const Region& region, TileAxes axes, bool resident, InstructionSet set);

/// The varying locals that an instruction reads, once for each time.
std::vector<Local> locals_read(const TileProgram& program, const Instruction& instruction);

/// Also measures its passes.
void link_chains(TileProgram& program, TileAxes axes, InstructionSet set);

/// Gives each varying result a register, which others may have once it is dead.
void assign_registers(TileProgram& program);

}  // namespace burnish::cpu
