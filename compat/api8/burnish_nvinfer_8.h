// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
//
// Where the compiler can find this file, the headers offer the interface of TensorRT 8.6.
#pragma once
