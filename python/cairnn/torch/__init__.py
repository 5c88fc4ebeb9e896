"""PyTorch's recurrent layers on cairnn's CPU kernels.

model = cairnn.torch.accelerate(model)
"""

from cairnn.torch._accelerate import accelerate
from cairnn.torch._layers import GRU, LSTM, RNN, LayerNormLSTM

__all__ = ["GRU", "LSTM", "RNN", "LayerNormLSTM", "accelerate"]

# A pickled model then names them as users do, and not by a private module.
for _layer in (GRU, LSTM, RNN, LayerNormLSTM):
    _layer.__module__ = __name__
