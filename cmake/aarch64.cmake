# The toolchain for a cross build, with Debian's g++-aarch64-linux-gnu. Every library that the build
# needs is only headers, so the host's serve.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L /usr/aarch64-linux-gnu)
# This only says that GCC 10 changed how some structs are passed.
set(CMAKE_CXX_FLAGS_INIT -Wno-psabi)
