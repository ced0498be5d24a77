"""One classifier a file, each batched over episodes under the contract in `datamodules.contract`."""
