#include "decoders/dense/dense_decoder.h"

#include <algorithm>
#include <map>
#include <optional>

#include "decoders/dense/dense_cache.h"
#include "decoders/dense/graph_capture.h"
#include "decoders/device_checks.h"
#include "model/conditioned_call.h"
#include "model/graph_call.h"
#include "model/model.h"
#include "model/run_context.h"
#include "runtime/errors.h"
#include "runtime/log.h"

namespace ortgen {
namespace {

// ortgen/model/placement.py sets this if one node shows the fault, which a whole model may hide among its rounding.
constexpr char kWrongLongPassesOption[] = "ortgen.wrong_long_passes";

// A small chunk bounds attention's scratch memory, and the logits that a graph computes whether or not they are wanted.
// A device's fused attention, which is for 16-bit types, needs no scratch.
size_t chunk_tokens(const DecoderContract& contract, const Device& device) {
  const bool is_fused = contract.in_place && element_size(contract.cache.front().type) == 2;
  return !device.is_host() && is_fused && contract.logit_rows ? kDevicePassTokens : kHostPassTokens;
}

class DenseDecoder final : public Decoder {
 public:
  DenseDecoder(const Model& model, DecoderContract contract)
      : session_(model.session()),
        contract_(std::move(contract)),
        context_length_(model.spec().context_length),
        is_known_wrong_(model.spec().session.options.contains(kWrongLongPassesOption)),
        cache_(contract_, session_.device(), context_length_),
        capture_(session_, contract_, model.main_graph().capturing_session_factory()) {
    if (const Graph* graph = model.find_graph(kPrefillGraph)) {
      Session& session = graph->session();
      prefill_.emplace(PrefillGraph{session, GraphContract(session, model.spec()),
                                    session.find_input(contract_.cache.front().past) != nullptr});
    }
  }

  std::unique_ptr<Sequence> create_sequence(SharedConditioning conditioning) override {
    return std::make_unique<DenseSequence>(cache_, std::move(conditioning));
  }
  size_t cache_bytes_in_use() const override { return cache_.bytes_in_use(); }

  CacheCosts cache_costs() const override {
    size_t bytes = 0;
    for (const CacheTensor& tensor : contract_.cache) bytes += tensor.bytes(1, 1);
    size_t state_bytes = 0;
    for (const StateTensor& tensor : contract_.states) state_bytes += tensor.row_bytes();
    // During a run it has its next state too, and a batch has a copy of that and of the last.
    return {contract_.in_place ? bytes : 2 * bytes, DenseCache::kBlockSize, chunk_tokens_,
            (StateHistory<DenseState>::kMostSnapshots + 3) * state_bytes};
  }

  Logits forward(std::span<const Feed> feeds, RunContext& context) override {
    if (std::ranges::any_of(feeds, [](const Feed& feed) { return feed.tokens.size() > kSafePassTokens; })) {
      std::call_once(checked_, [&] { check_long_passes(feeds.front().sequence->conditioning(), context); });
    }
    Results results(feeds, contract_.vocab_size, session_.device(), context);
    std::vector<size_t> lengths;
    for (const Feed& feed : feeds) lengths.push_back(feed.sequence->length());
    try {
      run_all(feeds, results);
      log_logits(results.logits, contract_.vocab_size);
    } catch (...) {
      for (size_t i = 0; i < feeds.size(); ++i) feeds[i].sequence->truncate(lengths[i]);
      throw;
    }
    return results.logits;
  }

 private:
  struct PrefillGraph {
    Session& session;
    const GraphContract contract;
    bool takes_past;
  };

  // Null unless the model has an encoder. Rows that differ only in their spans can share a run.
  const Conditioning* encoder_input(const Sequence& sequence) const {
    return contract_.embedder ? nullptr : sequence.conditioning().get();
  }

  void check_long_passes(const SharedConditioning& conditioning, RunContext& context) {
    if (session_.provider() != "WebGpu" || contract_.needs_whole_prompt || context_length_ < 4 * kSafePassTokens)
      return;
    const auto prefill = [&](std::span<const int32_t> tokens, size_t pass_tokens) {
      DenseSequence sequence(cache_, conditioning);
      const Feed feed = {&sequence, tokens, contract_.last_logits_only ? 1 : tokens.size()};
      Results results({&feed, 1}, contract_.vocab_size, session_.device(), context);
      run_in_chunks({&feed, 1}, {0, tokens, feed.logit_rows, 0}, pass_tokens, results);
      return results.logits;
    };
    if (!is_known_wrong_ && long_passes_are_right(prefill, contract_.vocab_size)) return;
    log(LogOption::kWarning, concat("attention is wrong for long passes on this GPU, so prompts go in ",
                                    kSafePassTokens, " tokens at a time"));
    long_passes_work_ = false;
  }

  // Decode steps are batched, and on a device so are whole prompts. Other feeds go alone: GroupQueryAttention can
  // continue only one row by several tokens, and a prompt keeps a CPU busy by itself.
  void run_all(std::span<const Feed> feeds, Results& results) {
    const size_t limit = long_passes_work_ ? chunk_tokens_ : kSafePassTokens;
    // Those with the same key can share a run.
    std::map<std::pair<const Conditioning*, size_t>, std::vector<Chunk>> decoding;
    std::vector<Chunk> prompts;
    for (size_t i = 0; i < feeds.size(); ++i) {
      const Chunk whole = {i, feeds[i].tokens, feeds[i].logit_rows, results.first_rows[i], feeds[i].sequence->length()};
      if (whole.position == 0 && whole.tokens.size() <= limit && batches_prompts(results.context)) {
        prompts.push_back(whole);
      } else if (whole.tokens.size() > 1 || whole.position == 0 || !contract_.batches) {
        run_in_chunks(feeds, whole, limit, results);
      } else {
        const size_t position = contract_.batches_ragged ? 0 : whole.position;
        decoding[{encoder_input(*feeds[i].sequence), position}].push_back(whole);
      }
    }
    run_prompts(feeds, std::move(prompts), results);
    for (const auto& [key, chunks] : decoding) run_batch(feeds, chunks, results);
  }

  // Pads would enter a recurrent state.
  bool batches_prompts(const RunContext& context) const {
    const DecoderContract& c = contract_;
    return !session_.device()->is_host() && c.batches && c.in_place && c.batches_ragged && c.logit_rows &&
           c.states.empty() && !c.one_token_only && c.rotary_switch_length == 0 && c.other_outputs.empty() &&
           !c.ahead && context.inputs().empty();
  }

  // Prompts of like lengths share a run, padded to the longest.
  void run_prompts(std::span<const Feed> feeds, std::vector<Chunk> prompts, Results& results) {
    std::ranges::stable_sort(prompts, std::greater{}, [](const Chunk& prompt) { return prompt.tokens.size(); });
    for (std::span<const Chunk> rest = prompts; !rest.empty();) {
      const size_t count = std::min(rest.size(), chunk_tokens_ / rest.front().tokens.size());
      run_batch(feeds, rest.first(count), results);
      for (const Chunk& prompt : rest.first(count)) feeds[prompt.feed].sequence->truncate(prompt.tokens.size());
      rest = rest.subspan(count);
    }
  }

  void run_in_chunks(std::span<const Feed> feeds, Chunk rest, size_t limit, Results& results) {
    while (!rest.tokens.empty()) {
      const auto& sequence = *static_cast<DenseSequence*>(feeds[rest.feed].sequence);
      const size_t room = contract_.needs_whole_prompt ? rest.tokens.size() : sequence.room_before_mark(limit);
      const size_t least = chunk_size(rest, room);
      if (least > limit && !long_passes_work_) {
        throw ModelError("this model needs ", least,
                         " tokens in one pass, which this GPU computes wrongly: use the CPU");
      }
      // Tokens that see ahead go together. Their pass attends by plain operators, which every GPU gets right.
      const size_t end = spans_of(sequence.conditioning().get()).visible_end(rest.position + least - 1);
      const size_t size = std::min(end - rest.position, rest.tokens.size()), after = rest.tokens.size() - size;
      const size_t logit_rows = rest.logit_rows - std::min(rest.logit_rows, after);
      const Chunk chunk = {rest.feed, rest.tokens.first(size), logit_rows, rest.first_result, rest.position};
      run_batch(feeds, {&chunk, 1}, results);
      rest = {rest.feed, rest.tokens.subspan(size), rest.logit_rows - logit_rows, rest.first_result + logit_rows,
              rest.position + size};
    }
  }

  size_t chunk_size(const Chunk& rest, size_t limit) const {
    if (contract_.one_token_only || (contract_.continues_by_one && rest.position > 0)) return 1;
    size_t size = rest.tokens.size();
    if (contract_.last_logits_only && rest.logit_rows > 0) size -= rest.logit_rows - 1;
    if (contract_.needs_whole_prompt) return size;
    // The graph picks its rotary tables by the length so far, so a long prompt must be long from its first chunk.
    const size_t shortest = contract_.rotary_switch_length + 1;
    return std::min(size, rest.position == 0 && size >= shortest ? std::max(shortest, limit) : limit);
  }

  // The chunks have the same encoder's input. Each sequence grows by the first's length, which is the greatest.
  void run_batch(std::span<const Feed> feeds, std::span<const Chunk> chunks, Results& results) {
    const size_t tokens = chunks.front().tokens.size();
    const bool replay = tokens == 1 && chunks.front().position > 0 && capture_.applies(chunks.size(), results.context);
    std::vector<DenseSequence*> sequences;
    for (const Chunk& chunk : chunks) sequences.push_back(static_cast<DenseSequence*>(feeds[chunk.feed].sequence));
    DenseCache::Lease lease(cache_, sequences, tokens, replay);

    std::vector<Chunk> rows(chunks.size());
    for (size_t i = 0; i < chunks.size(); ++i) {
      rows[lease.row(i)] = chunks[i];
      rows[lease.row(i)].first_column = lease.first_column(i);
      rows[lease.row(i)].spans = &spans_of(sequences[i]->conditioning().get());
    }
    if (replay) {
      capture_.run(PaddedBatch(contract_, std::move(rows), lease.slab().columns()), lease.slab(), results);
    } else {
      run_graph(std::move(rows), encoder_input(*sequences.front()), lease, results);
    }
    lease.commit();
  }

  void run_graph(std::vector<Chunk> rows, const Conditioning* conditioning, DenseCache::Lease& lease,
                 Results& results) {
    const bool is_prefill = prefill_ && rows.front().position == 0;
    Session& session = is_prefill ? prefill_->session : session_;
    const GraphContract& contract = is_prefill ? prefill_->contract : contract_;
    GraphCall call(session, results.context);
    lease.bind(call, !is_prefill || prefill_->takes_past);
    std::optional<ConditionedCall> conditioned;
    if (conditioning) conditioned.emplace(call, contract, *conditioning, results.context);
    std::vector<Ort::Value> outputs = PaddedBatch(contract, std::move(rows)).run(call, session, results);
    if (conditioned) conditioned->keep_derived(outputs);
    session.device()->execute([&] { outputs.clear(); });
  }

  Session& session_;
  const DecoderContract contract_;
  std::optional<PrefillGraph> prefill_;
  const size_t context_length_;
  const bool is_known_wrong_;  // For long passes.
  const size_t chunk_tokens_ = chunk_tokens(contract_, *session_.device());
  std::once_flag checked_;
  std::atomic<bool> long_passes_work_ = true;
  DenseCache cache_;
  GraphCapture capture_;
};

}  // namespace

std::unique_ptr<Decoder> make_dense_decoder(const Model& model, DecoderContract contract) {
  return std::make_unique<DenseDecoder>(model, std::move(contract));
}

}  // namespace ortgen
