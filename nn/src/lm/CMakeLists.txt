target_sources(cairnn_nn PRIVATE
  best_model.cpp
  char_model.cpp
  export.cpp
  load_model.cpp
  model_source.cpp
  run_folder.cpp
  sampler.cpp
  text_batches.cpp
  text_data.cpp
  weight_reader.cpp)

add_subdirectory(import)
