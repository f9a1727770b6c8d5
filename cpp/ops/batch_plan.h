// Which tokens a pass holds, from which sequences, and where those keep their keys and values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace ortgen {

// The inputs that a paged graph has in place of a mask and a cache per layer.
inline constexpr char kPlanInput[] = "ortgen.plan";     // int32 [n]: see BatchPlan
inline constexpr char kPoolInput[] = "ortgen.kv_pool";  // uint8 [blocks, block bytes], written in place

// As a tensor, one segment after another: past, token count, logit rows, the tokens, then the block table.
class BatchPlan {
 public:
  // Consecutive tokens of one sequence.
  struct Segment {
    size_t past;        // The position of the first.
    size_t logit_rows;  // How many of the last need logits.
    std::span<const int32_t> tokens;
    std::span<const int32_t> blocks;  // One per 32 positions, the new ones included.
    size_t first_row = 0;             // In the flat list of all segments' tokens.
  };

  static void append(const Segment& segment, std::vector<int32_t>& tensor);

  // Views `tensor`. Throws ModelError unless it is well formed, and every block is below `pool_blocks`.
  void read(std::span<const int32_t> tensor, size_t pool_blocks);

  const std::vector<Segment>& segments() const { return segments_; }
  const Segment& segment_of(size_t row) const;
  size_t rows() const { return rows_; }
  size_t logit_rows() const { return logit_rows_; }

 private:
  std::vector<Segment> segments_;
  size_t rows_ = 0;
  size_t logit_rows_ = 0;
};

}  // namespace ortgen
