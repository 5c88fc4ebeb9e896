"""For PyTorch: its recurrent layers on cairnn's CPU kernels, and checkpoints for any job.

model = cairnn.torch.accelerate(model)
run = cairnn.torch.Checkpointer("run", model=model, optimizer=optimizer)
"""

from cairnn.torch._accelerate import accelerate
from cairnn.torch._layers import GRU, LSTM, RNN, LayerNormLSTM
from cairnn.torch._saving.checkpointer import Checkpointer
from cairnn.torch._saving.files import load, save

__all__ = ["GRU", "LSTM", "RNN", "Checkpointer", "LayerNormLSTM", "accelerate", "load", "save"]

# A pickled model then names them as users do, and not by a private module.
for _layer in (GRU, LSTM, RNN, LayerNormLSTM):
    _layer.__module__ = __name__
