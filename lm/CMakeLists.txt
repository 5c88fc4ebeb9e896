find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)

cairnn_module(lm
  src/import/assembly.cpp
  src/import/foreign_model.cpp
  src/import/meta_graph.cpp
  src/import/names.cpp
  src/import/pickled_vocabulary.cpp
  src/import/pytorch.cpp
  src/import/reparametrized.cpp
  src/import/run_files.cpp
  src/import/tensorflow.cpp
  src/import/vocabularies.cpp
  src/model/char_model.cpp
  src/model/load_model.cpp
  src/model/model_source.cpp
  src/model/weight_reader.cpp
  src/run/best_model.cpp
  src/run/run_folder.cpp
  src/use/export.cpp
  src/use/sampler.cpp)
target_include_directories(cairnn_lm SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
target_include_directories(cairnn_lm PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/src>)
target_link_libraries(cairnn_lm
  PUBLIC cairnn::nn cairnn::text cairnn::backends
  PRIVATE cairnn_logs fmt::fmt nlohmann_json::nlohmann_json)
