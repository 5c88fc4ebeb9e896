find_library(CAIRNN_ISAL_LIBRARY isal REQUIRED)

cairnn_module(ckpt
  src/catalog.cpp
  src/commit.cpp
  src/held_files.cpp
  src/host_memory.cpp
  src/indexes.cpp
  src/io.cpp
  src/layout.cpp
  src/locate.cpp
  src/manager.cpp
  src/manifest_read.cpp
  src/manifest_write.cpp
  src/matching.cpp
  src/names.cpp
  src/native.cpp
  src/numbers.cpp
  src/object_graph.cpp
  src/reader.cpp
  src/restore.cpp
  src/run_files.cpp
  src/run_folder.cpp
  src/run_recovery.cpp
  src/safetensors.cpp
  src/save_queue.cpp
  src/slices.cpp
  src/state_file.cpp
  src/strict_json.cpp
  src/system_files.cpp
  src/transfer.cpp
  src/types.cpp
  src/warm_start.cpp
  src/watch.cpp)
target_link_libraries(cairnn_ckpt
  PUBLIC Threads::Threads
  PRIVATE fmt::fmt nlohmann_json::nlohmann_json ${CAIRNN_ISAL_LIBRARY})
# For the base of all errors, which needs no library.
target_include_directories(cairnn_ckpt PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/core/include>)

add_subdirectory(src/foreign)
add_subdirectory(src/transform)
