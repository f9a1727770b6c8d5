"""Reading a graph in which one operation is spread over many nodes, as PyTorch's exporters write it.

Patterns of nodes change with every release of an exporter, so none are matched here. The graph is instead run with
NumPy on a few probes, without its matrices. Shapes, masks and positions are simply computed. Activations hold random
numbers, and what the nodes between two products do to those shows which of our operations they are.
"""
