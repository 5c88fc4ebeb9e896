target_sources(cairnn_nn PRIVATE
  best_model.cpp
  char_model.cpp
  export.cpp
  foreign_model.cpp
  foreign_names.cpp
  foreign_pytorch.cpp
  foreign_run.cpp
  foreign_tensorflow.cpp
  foreign_vocabulary.cpp
  load_model.cpp
  model_source.cpp
  run_folder.cpp
  sampler.cpp
  text_batches.cpp
  text_data.cpp)
