target_sources(cairnn_ckpt PRIVATE
  dcp_checkpoint.cpp
  dcp_metadata.cpp
  pickle.cpp
  plain_pickle.cpp
  python_literal.cpp
  quantizer.cpp
  torch_file.cpp
  torch_leaves.cpp
  torch_tensor.cpp
  torch_tree.cpp)
