#include "src/device/cpu/convolution.hpp"

#include <algorithm>
#include <cstring>

#include "src/device/cpu/packs.hpp"
#include "src/device/numbers.hpp"

namespace costate::detail {
namespace {

/// How one axis is staged. Place i of the other array is a sum over the staged places i + shift.
struct StagedAxis {
  struct Copy {
    int staged, plain;
  };
  int length = 0, places = 0;
  std::vector<Copy> copies{};
  std::vector<int> shifts{};
};

/// The padded cells are sorted by their remainder of the stride, so that a tap moves by one at each position.
StagedAxis stage_images(const Windows& windows, const Axis& axis) {
  const int cells = (axis.positions() - 1) * axis.stride + axis.span(), each = (cells - 1) / axis.stride + 1;
  const auto staged = [&](int padded) { return padded % axis.stride * each + padded / axis.stride; };
  StagedAxis result{std::min(axis.stride, cells) * each, axis.positions()};
  for (int padded = 0; padded < cells; ++padded) {
    if (const int cell = windows.cell_along(axis, padded); cell >= 0)
      result.copies.push_back({staged(padded), cell});
  }
  for (int tap = 0; tap < axis.size; ++tap) result.shifts.push_back(staged(tap * axis.dilation));
  return result;
}

/// Each position goes to the cell under its last tap, and the taps run backwards from there.
StagedAxis stage_results(const Windows& windows, const Axis& axis) {
  StagedAxis result{axis.extent + axis.span() - 1, axis.extent};
  for (int position = 0; position < axis.positions(); ++position) {
    const int last = position * axis.stride + axis.span() - 1, cell = last - axis.padding;
    if (windows.periodic) {
      for (int staged = windows.cell_along(axis, last); staged < result.length; staged += axis.extent)
        result.copies.push_back({staged, position});
    } else if (cell >= 0 && cell < result.length) {
      result.copies.push_back({cell, position});
    }
  }
  std::ranges::stable_sort(result.copies, {}, &StagedAxis::Copy::staged);
  for (int tap = 0; tap < axis.size; ++tap) result.shifts.push_back(axis.span() - 1 - tap * axis.dilation);
  return result;
}

}  // namespace

void HostConvolution::plan(int lanes) {
  lanes_ = 0;
  const Windows& windows = convolution_.windows;
  const bool backward = convolution_.gives == Convolution::images;
  const auto stage = backward ? stage_results : stage_images;
  const StagedAxis z = stage(windows, windows.axes[0]), y = stage(windows, windows.axes[1]),
                   x = stage(windows, windows.axes[2]);
  const auto staged = [&](Index i, Index j, Index k) { return ((i * y.length + j) * x.length + k) * lanes; };
  const auto extent = [&](const Axis& axis) -> Index { return backward ? axis.positions() : axis.extent; };
  staged_size_ = staged(z.length, 0, 0);

  copies_.clear();
  for (const auto [i, plane] : z.copies) {
    for (const auto [j, line] : y.copies) {
      const Index start = (plane * extent(windows.axes[1]) + line) * extent(windows.axes[2]);
      for (const auto [k, cell] : x.copies) {
        const Stretch next{staged(i, j, k), (start + cell) * lanes, lanes};
        Stretch* last = copies_.empty() ? nullptr : &copies_.back();
        if (last != nullptr && last->staged + last->count == next.staged &&
            last->plain + last->count == next.plain) {
          last->count += lanes;
        } else {
          copies_.push_back(next);
        }
      }
    }
  }

  const Index length = Index{x.places} * lanes, entry = bytes_of(precision_);
  vector_bytes_ = vector_bytes() == 64 && length * entry > 32 ? 64 : 32;
  pieces_.clear();
  for (Index line = 0, width = vector_bytes_ / entry; line < Index{z.places} * y.places; ++line) {
    for (Index at = 0; at < length; at += width) {
      pieces_.push_back({staged(line / y.places, line % y.places, 0) + at, line * length + at,
                         std::min(width, length - at)});
    }
  }

  shifts_.clear();
  const int channels = (backward ? convolution_.outputs : convolution_.inputs) / convolution_.groups;
  for (int channel = 0; channel < channels; ++channel) {
    for (const int i : z.shifts) {
      for (const int j : y.shifts) {
        for (const int k : x.shifts) shifts_.push_back(channel * staged_size_ + staged(i, j, k));
      }
    }
  }
  lanes_ = lanes;
}

/// The work on one group of channels. A row is a channel of the array that is not staged.
template <class T, int Bytes>
struct HostConvolution::Loops {
  using P = Packs<T, Bytes>;
  using Pack = typename P::Pack;

  /// A tile's sums fill most of the registers, of which AVX-512 has twice as many.
  static constexpr int tile_rows = Bytes == 64 ? 8 : 4, tile_pieces = 3;
  static constexpr int kernel_tile_rows = 4, kernel_tile_taps = Bytes == 64 ? 6 : 3;
  /// The kernel's sums take this many pieces at a time, which stay in the first cache.
  static constexpr Index slab = 96;

  Loops(const HostConvolution& owner, AlignedDoubles& room) : plan(owner) {
    const Convolution& c = plan.convolution_;
    const Index inputs = c.inputs / c.groups, outputs = c.outputs / c.groups;
    const Index cells = Index{c.windows.cells()} * plan.lanes_;
    const Index positions = Index{c.windows.positions()} * plan.lanes_;
    const bool backward = c.gives == Convolution::images;
    channels = backward ? outputs : inputs, channel_size = backward ? positions : cells;
    rows = backward ? inputs : outputs, row_size = backward ? cells : positions;
    // The last piece of a line reads past its end.
    const Index stage_size = channels * plan.staged_size_ + P::width;
    const std::size_t doubles = (stage_size + rows * depth) * sizeof(T) / sizeof(double) + 1;
    if (room.size() < doubles) room.resize(doubles);
    stage = reinterpret_cast<T*>(room.data());
    weights = stage + stage_size;
  }

  COSTATE_PORTABLE void fill_stage(const T* from) const {
    for (Index channel = 0; channel < channels; ++channel, from += channel_size) {
      T* __restrict to = stage + channel * plan.staged_size_;
      std::fill_n(to, plan.staged_size_, T(0));
      for (const auto [staged, plain, count] : plan.copies_) {
        for (Index i = 0; i < count; ++i) to[staged + i] += from[plain + i];
      }
    }
  }

  /// Puts the weights that each shift has in all rows next to each other.
  COSTATE_PORTABLE void arrange_weights(const T* kernel) const {
    const Index taps = depth / channels;
    const bool backward = plan.convolution_.gives == Convolution::images;
    const Index row_step = backward ? taps : depth, channel_step = backward ? rows * taps : taps;
    for (Index k = 0; k < depth; ++k) {
      const T* from = kernel + k / taps * channel_step + k % taps;
      for (Index row = 0; row < rows; ++row) weights[k * rows + row] = from[row * row_step];
    }
  }

  /// A few pieces of a few rows. Past the last piece, it repeats that one.
  template <int Rows>
  COSTATE_PORTABLE void tile(Index first_piece, Index first_row, T* out) const {
    const Stretch* pieces[tile_pieces];
    const T* from[tile_pieces];
    for (Index j = 0; j < tile_pieces; ++j) {
      pieces[j] = &plan.pieces_[std::min(first_piece + j, std::ssize(plan.pieces_) - 1)];
      from[j] = stage + pieces[j]->staged;
    }
    Pack sum[Rows][tile_pieces] = {};
    const T* weight = weights + first_row;
    for (const Index shift : plan.shifts_) {
#pragma GCC unroll 8
      for (Index i = 0; i < Rows; ++i) {
#pragma GCC unroll 8
        for (Index j = 0; j < tile_pieces; ++j) sum[i][j] += weight[i] * P::at(from[j] + shift).all;
      }
      weight += rows;
    }
    // Storing a short piece is a call. Sums that had to outlast one would not be kept in registers.
    Pack done[tile_pieces][Rows];
#pragma GCC unroll 24
    for (Index i = 0; i < Index{Rows} * tile_pieces; ++i) done[i / Rows][i % Rows] = sum[i % Rows][i / Rows];
#pragma GCC unroll 1
    for (Index j = 0; j < tile_pieces; ++j) {
      for (Index i = 0; i < Rows; ++i)
        P::store(out + (first_row + i) * row_size + pieces[j]->plain, done[j][i], pieces[j]->count);
    }
  }

  COSTATE_PORTABLE void slide(T* out) const {
    for (Index piece = 0; piece < std::ssize(plan.pieces_); piece += tile_pieces) {
      Index row = 0;
      for (; row + tile_rows <= rows; row += tile_rows) tile<tile_rows>(piece, row, out);
      for (; row + 2 <= rows; row += 2) tile<2>(piece, row, out);
      if (row < rows) tile<1>(piece, row, out);
    }
  }

  /// Adds the share of `count` pieces to a few rows of the kernel.
  template <int Rows>
  COSTATE_PORTABLE void add_to_rows(const Stretch* pieces, Index count, const T* results, T* kernel) const {
    Pack given[slab][Rows];
    for (Index p = 0; p < count; ++p) {
      for (Index i = 0; i < Rows; ++i)
        P::load(results + i * row_size + pieces[p].plain, given[p][i], pieces[p].count);
    }
    for (Index first = 0; first < depth; first += kernel_tile_taps) {
      const T* from[kernel_tile_taps];
      for (Index j = 0; j < kernel_tile_taps; ++j)
        from[j] = stage + plan.shifts_[std::min(first + j, depth - 1)];
      Pack sum[Rows][kernel_tile_taps] = {};
      for (Index p = 0; p < count; ++p) {
#pragma GCC unroll 8
        for (Index j = 0; j < kernel_tile_taps; ++j) {
#pragma GCC unroll 8
          for (Index i = 0; i < Rows; ++i) sum[i][j] += given[p][i] * P::at(from[j] + pieces[p].staged).all;
        }
      }
#pragma GCC unroll 8
      for (Index j = 0; j < kernel_tile_taps; ++j) {
#pragma GCC unroll 8
        for (Index i = 0; i < Rows; ++i) {
          if (first + j < depth) kernel[i * depth + first + j] += P::total(sum[i][j]);
        }
      }
    }
  }

  COSTATE_PORTABLE void add_to_kernel(const T* results, T* kernel) const {
    for (Index first = 0; first < std::ssize(plan.pieces_); first += slab) {
      const Stretch* pieces = &plan.pieces_[first];
      const Index count = std::min(slab, std::ssize(plan.pieces_) - first);
      Index row = 0;
      for (; row + kernel_tile_rows <= rows; row += kernel_tile_rows)
        add_to_rows<kernel_tile_rows>(pieces, count, results + row * row_size, kernel + row * depth);
      for (; row < rows; ++row) add_to_rows<1>(pieces, count, results + row * row_size, kernel + row * depth);
    }
  }

  static COSTATE_PORTABLE void run(const Loops& loops, const T* first, const T* second, T* out) {
    const Convolution& c = loops.plan.convolution_;
    const bool backward = c.gives == Convolution::images;
    const T *staged = backward ? second : first, *other = backward ? first : second;
    const Index kernel_size = loops.rows * loops.depth, all_rows = loops.rows * loops.row_size;
    // What a piece reads past the end of the stage may be multiplied by zero, so it must be finite.
    std::fill_n(loops.weights - P::width, P::width, T(0));
    for (Index group = 0; group < c.groups; ++group) {
      if (c.gives != Convolution::kernel) loops.arrange_weights(other + group * kernel_size);
      for (Index part = group; part < Index{c.count} * c.groups; part += c.groups) {
        loops.fill_stage(staged + part * loops.channels * loops.channel_size);
        if (c.gives == Convolution::kernel) {
          loops.add_to_kernel(other + part * all_rows, out + group * kernel_size);
        } else {
          loops.slide(out + part * all_rows);
        }
      }
    }
  }

  const HostConvolution& plan;
  Index depth = std::ssize(plan.shifts_);
  Index channels = 0, channel_size = 0, rows = 0, row_size = 0;
  T *stage = nullptr, *weights = nullptr;
};

void HostConvolution::run(int lanes, const void* first, const void* second, void* out, AlignedDoubles& room) {
  if (lanes != lanes_) plan(lanes);
  with_type(precision_, [&]<class T>(T) {
    const T *a = static_cast<const T*>(first), *b = static_cast<const T*>(second);
    if (vector_bytes_ == 64)
      return Versions<Loops<T, 64>::run>::avx512({*this, room}, a, b, static_cast<T*>(out));
    Versions<Loops<T, 32>::run>::best()({*this, room}, a, b, static_cast<T*>(out));
  });
}

}  // namespace costate::detail
