target_sources(cairnn_nn PRIVATE
  assembly.cpp
  foreign_model.cpp
  meta_graph.cpp
  names.cpp
  pickled_vocabulary.cpp
  pytorch.cpp
  reparametrized.cpp
  run_files.cpp
  tensorflow.cpp
  vocabularies.cpp)
