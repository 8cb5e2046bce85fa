// Between bytes in memory and vectors of words. It is read once for each target, so has no guard.

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {

using Words = Vector<int32_t>;

HWY_INLINE Words as_words(Floats x) { return hn::BitCast(Tag<int32_t>(), x); }
HWY_INLINE Floats as_floats(Words x) { return hn::BitCast(Tag<float>(), x); }

template <class Byte>
HWY_INLINE Words load_bytes(const char* from) {
  const auto bytes = hn::LoadU(hn::Rebind<Byte, Tag<float>>(), reinterpret_cast<const Byte*>(from));
  return hn::PromoteTo(Tag<int32_t>(), bytes);
}

/// The low byte of each.
HWY_INLINE void store_bytes(Words words, char* to) {
#if HWY_TARGET == HWY_AVX3
  // Highway takes several shuffles for this.
  _mm512_mask_cvtepi32_storeu_epi8(to, 0xFFFF, words.raw);
#else
  const hn::Rebind<uint8_t, Tag<float>> tag;
  hn::StoreU(hn::TruncateTo(tag, hn::BitCast(Tag<uint32_t>(), words)), tag,
             reinterpret_cast<uint8_t*>(to));
#endif
}

}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
