#!/usr/bin/env bash
# Builds the test doubles against the real headers: build.sh CUDA_PREFIX NCCL_PREFIX OUT
# The driver lands in OUT/cuda and NCCL in OUT/nccl, so that either can be left out.
set -euo pipefail

cuda=$(echo "$1"/targets/*/include)
out=$(realpath "$3")
cd "$(dirname "$0")"
mkdir -p "$out/cuda" "$out/nccl"
flags=(-O1 -fPIC -Wall -Werror -D_GNU_SOURCE -isystem "$cuda" -isystem "$2/include")

g++ "${flags[@]}" -std=c++17 -Wno-unknown-pragmas -fno-strict-aliasing -ffp-contract=off -I . -I ../../../cuda/ptx \
	-fsanitize=signed-integer-overflow -fsanitize-undefined-trap-on-error -c -o "$out/kernels.o" kernels.cc
g++ "${flags[@]}" -std=c++17 -fwrapv -c -o "$out/nccl_reduce.o" nccl_reduce.cc
gcc "${flags[@]}" -std=gnu2x -shared -Wl,-soname,libcuda.so.1,-Bsymbolic-functions -o "$out/cuda/libcuda.so.1" \
	device.c memory.c stream.c work.c "$out/kernels.o" -lstdc++ -lm -pthread
gcc "${flags[@]}" -std=gnu2x -shared -Wl,-soname,libnccl.so.2 -o "$out/nccl/libnccl.so.2" nccl.c "$out/nccl_reduce.o" "$out/cuda/libcuda.so.1"
gcc "${flags[@]}" -std=gnu2x -o "$out/misuse" misuse.c "$out/cuda/libcuda.so.1"
