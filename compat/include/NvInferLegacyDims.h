// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
#pragma once

#include "NvInferRuntimeBase.h"

namespace nvinfer1 {

class BURNISH_BY_VERSION Dims2 : public Dims {
 public:
  Dims2() : Dims2(0, 0) {}
  Dims2(impl::Size d0, impl::Size d1) : Dims{2, {d0, d1}} {}
};

class BURNISH_BY_VERSION DimsHW : public Dims2 {
 public:
  DimsHW() : Dims2() {}
  DimsHW(impl::Size height, impl::Size width) : Dims2(height, width) {}
  impl::Size& h() { return d[0]; }
  impl::Size h() const { return d[0]; }
  impl::Size& w() { return d[1]; }
  impl::Size w() const { return d[1]; }
};

class BURNISH_BY_VERSION Dims3 : public Dims2 {
 public:
  Dims3() : Dims3(0, 0, 0) {}
  Dims3(impl::Size d0, impl::Size d1, impl::Size d2) : Dims2(d0, d1) { d[nbDims++] = d2; }
};

class BURNISH_BY_VERSION Dims4 : public Dims3 {
 public:
  Dims4() : Dims4(0, 0, 0, 0) {}
  Dims4(impl::Size d0, impl::Size d1, impl::Size d2, impl::Size d3) : Dims3(d0, d1, d2) {
    d[nbDims++] = d3;
  }
};

}  // namespace nvinfer1
