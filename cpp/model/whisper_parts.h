// What a Whisper model has besides the graph that decodes, as plain data.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <string>

namespace ortgen {

class TunedProgram;

// A GraphSource that owns its bytes, with the operators of its rewrite.
struct WhisperSource {
  std::string path;
  std::string bytes;
  std::map<std::string, std::string> external_files;
  std::shared_ptr<TunedProgram> program;  // May be null.
};

// In the cache's names, %d stands for the layer.
struct WhisperNames {
  std::string features;
  std::string hidden_states;  // As an output.
  std::string cross_past_key, cross_past_value;
  std::string cross_present_key, cross_present_value;
};

// The layouts differ in which graphs they have:
//   onnxruntime-genai   an encoder, which also makes the cross cache
//   its early releases  an opener that takes the features
//   Optimum, split      an encoder and an opener
//   Optimum, merged     an encoder; the decoding graph has the opener as a branch
struct WhisperParts {
  std::optional<WhisperSource> encoder;
  std::optional<WhisperSource> opener;  // Takes a sequence's first tokens, and makes the cross cache.
  WhisperNames names;
  bool shares_cross = false;  // The decoding graph takes one clip's cross cache for any number of rows.
};

}  // namespace ortgen
