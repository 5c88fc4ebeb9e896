find_library(CAIRNN_ISAL_LIBRARY isal REQUIRED)
find_library(CAIRNN_SNAPPY_LIBRARY snappy REQUIRED)
find_library(CAIRNN_ZIP_LIBRARY zip REQUIRED)
find_path(CAIRNN_PROTOZERO_DIR protozero/pbf_reader.hpp REQUIRED)

cairnn_module(ckpt
  src/base/names.cpp
  src/base/numbers.cpp
  src/base/slices.cpp
  src/base/text.cpp
  src/base/types.cpp
  src/files/bytes.cpp
  src/files/checksums.cpp
  src/files/held_files.cpp
  src/files/io.cpp
  src/files/system_files.cpp
  src/foreign/arrays/element_type.cpp
  src/foreign/arrays/stored_array.cpp
  src/foreign/arrays/strided.cpp
  src/foreign/arrays/zip_archive.cpp
  src/foreign/detect.cpp
  src/foreign/file_names.cpp
  src/foreign/folders/checkpoint_folder.cpp
  src/foreign/folders/joined_source.cpp
  src/foreign/folders/shards.cpp
  src/foreign/folders/trainer_state.cpp
  src/foreign/folders/unread_files.cpp
  src/foreign/listing/age.cpp
  src/foreign/listing/listing.cpp
  src/foreign/listing/listing_left_out.cpp
  src/foreign/listing/listing_search.cpp
  src/foreign/numpy_file.cpp
  src/foreign/pickle.cpp
  src/foreign/pytorch/distributed.cpp
  src/foreign/pytorch/plain_pickle.cpp
  src/foreign/pytorch/torch_file.cpp
  src/foreign/pytorch/torch_leaves.cpp
  src/foreign/pytorch/torch_tensor.cpp
  src/foreign/pytorch/torch_tree.cpp
  src/foreign/tensorflow/leveldb_table.cpp
  src/foreign/tensorflow/tensorflow_bundle.cpp
  src/foreign/tensorflow/tensorflow_index.cpp
  src/format/manifest.cpp
  src/format/native_folder.cpp
  src/format/safetensors.cpp
  src/format/state_file.cpp
  src/format/strict_json.cpp
  src/graph/object_graph.cpp
  src/mirror/fetch.cpp
  src/mirror/follower.cpp
  src/mirror/identity.cpp
  src/mirror/remote/child_process.cpp
  src/mirror/remote/destination.cpp
  src/mirror/remote/folder_remote.cpp
  src/mirror/remote/rclone_remote.cpp
  src/mirror/run_mirror.cpp
  src/mirror/survey.cpp
  src/mirror/uploader.cpp
  src/read/catalog.cpp
  src/read/locate.cpp
  src/read/matching.cpp
  src/read/native_source.cpp
  src/read/reader.cpp
  src/read/restore.cpp
  src/read/transfer.cpp
  src/read/warm_start.cpp
  src/read/watch.cpp
  src/run/indexes.cpp
  src/run/manager.cpp
  src/run/run_files.cpp
  src/run/run_folder.cpp
  src/run/run_recovery.cpp
  src/transform/average.cpp
  src/transform/convert.cpp
  src/transform/diff.cpp
  src/write/commit.cpp
  src/write/host_memory.cpp
  src/write/layout.cpp
  src/write/save_queue.cpp
  src/write/staged_file.cpp
  src/write/writer.cpp
  src/write/zip_image.cpp)
target_link_libraries(cairnn_ckpt
  PUBLIC Threads::Threads
  PRIVATE fmt::fmt nlohmann_json::nlohmann_json
    ${CAIRNN_ISAL_LIBRARY} ${CAIRNN_SNAPPY_LIBRARY} ${CAIRNN_ZIP_LIBRARY})
target_include_directories(cairnn_ckpt SYSTEM PRIVATE ${CAIRNN_PROTOZERO_DIR})
# For the base of all errors, which needs no library.
cmake_path(SET core_include NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../core/include)
target_include_directories(cairnn_ckpt PUBLIC $<BUILD_INTERFACE:${core_include}>)
