// Package training stops real PyTorch, Lightning and Jupyter programs through
// the real binary, and checks that their work is saved. It also runs them side
// by side, and checks that they keep to their own GPUs and ports.
//
// It has only tests. They need $GPURUN_TEST_PYTHON, the prefix of an environment
// with those packages and accelerate. With -every they try every style of saving
// in every way of running and for every cause, and not just a covering choice.
package training
