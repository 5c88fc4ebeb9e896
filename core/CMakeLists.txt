cairnn_module(core src/launcher_notes.cpp src/phrase.cpp src/tensor.cpp)
target_link_libraries(cairnn_core PRIVATE fmt::fmt)
