target_sources(cairnn_nn PRIVATE
  foreign_model.cpp
  meta_graph.cpp
  names.cpp
  pytorch.cpp
  run_files.cpp
  tensorflow.cpp
  vocabularies.cpp)
