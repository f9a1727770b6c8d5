# Instruments everything after this point with the sanitizers in ORTGEN_SANITIZE.
if(ORTGEN_SANITIZE)
  add_compile_options(-fsanitize=${ORTGEN_SANITIZE} -fno-sanitize-recover=all -g1 -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${ORTGEN_SANITIZE})
endif()
