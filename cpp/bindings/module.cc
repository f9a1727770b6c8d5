#include "bindings/bindings.h"

PYBIND11_MODULE(_core, module) {
  using namespace ortgen::bindings;
  module.doc() = "ortgen's C++ core. Import from ortgen instead.";
  // A class is bound before the signatures that name it.
  bind_exceptions(module);
  bind_log(module);
  bind_devices(module);
  bind_tuning(module);
  bind_model(module);
  bind_images(module);
  bind_text_encoder(module);
  bind_tokenizer(module);
  bind_logits_processors(module);
  bind_generator_params(module);
  bind_generator(module);
  bind_engine(module);
  bind_scoring(module);
  bind_testing(module);
}
