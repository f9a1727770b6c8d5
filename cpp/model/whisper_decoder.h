// Whisper behind the decoder seam. Each feed names its clip, which is encoded when it is first needed.
#pragma once

#include <memory>

#include "model/decoder.h"

namespace ortgen {

class Session;
struct Config;
struct WhisperParts;

// `session` is the graph that decodes. It and `config` must outlive the decoder.
std::unique_ptr<Decoder> make_whisper_decoder(Session& session, const Config& config, const WhisperParts& parts);

}  // namespace ortgen
