cairnn_module(lm
  src/data/corpus_split.cpp
  src/data/data_files.cpp
  src/data/example_batches.cpp
  src/data/split_corpus.cpp
  src/import/assembly.cpp
  src/import/meta_graph.cpp
  src/import/names.cpp
  src/import/native.cpp
  src/import/open_model.cpp
  src/import/pickled_vocabulary.cpp
  src/import/pytorch.cpp
  src/import/reparametrized.cpp
  src/import/run_files.cpp
  src/import/tensorflow.cpp
  src/import/vocabularies.cpp
  src/import/weight_reader.cpp
  src/model/char_model.cpp
  src/model/saved_model.cpp
  src/run/launch_checks.cpp
  src/run/mirrored_start.cpp
  src/run/records.cpp
  src/run/restart.cpp
  src/run/run_keeper.cpp
  src/run/run_notes.cpp
  src/run/start.cpp
  src/run/start_notes.cpp
  src/run/train.cpp
  src/settings/rules.cpp
  src/settings/settings.cpp
  src/settings/tokenizer_choice.cpp
  src/use/file_scorer.cpp
  src/use/generation.cpp
  src/use/prefix_walk.cpp
  src/use/sampler.cpp
  src/use/scoring.cpp
  src/use/trained_model.cpp)
target_include_directories(cairnn_lm SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
# It starts the training loop from weights and checkpoints that a Trainer does not take.
target_include_directories(cairnn_lm PRIVATE ../nn/src)
target_compile_definitions(cairnn_lm PRIVATE CAIRNN_VERSION="${PROJECT_VERSION}")
target_link_libraries(cairnn_lm
  PUBLIC cairnn::nn cairnn::text cairnn::backends
  PRIVATE cairnn_logs fmt::fmt nlohmann_json::nlohmann_json)
