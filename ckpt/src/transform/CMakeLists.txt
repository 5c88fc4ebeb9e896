target_sources(cairnn_ckpt PRIVATE
  accounts.cpp
  average.cpp
  convert.cpp
  diff.cpp)
