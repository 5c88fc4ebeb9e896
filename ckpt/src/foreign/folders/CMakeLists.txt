target_sources(cairnn_ckpt PRIVATE
  age.cpp
  checkpoint_folder.cpp
  file_names.cpp
  joined_source.cpp
  listing.cpp
  shards.cpp
  trainer_state.cpp
  unread_files.cpp)
