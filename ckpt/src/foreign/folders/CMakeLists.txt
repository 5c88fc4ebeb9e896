target_sources(cairnn_ckpt PRIVATE
  age.cpp
  checkpoint_folder.cpp
  file_names.cpp
  joined_source.cpp
  listing.cpp
  listing_accounts.cpp
  listing_search.cpp
  shards.cpp
  trainer_state.cpp
  unread_files.cpp)
