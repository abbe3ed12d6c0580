#pragma once

#include "templates/probes/probe.h"

// Probes of the primitives of CDNA.
namespace tw {

template <class Spec>
struct MfmaProbe : Probe<Spec, MfmaProbe<Spec>> {
  static TW_DEVICE void apply(const uint32* in, uint32* out) {
    probe_mma(in, out, [](float(&acc)[4], const uint32* a, Words<8> b) {
      mfma<typename Spec::Element>(acc, {{a[0], a[1]}}, b);
    });
  }
};

// Each wave passes a word to its neighbour. Odd waves meet the even ones' barrier at another place.
template <class Spec>
struct TurnProbe : Probe<Spec, TurnProbe<Spec>> {
  static TW_DEVICE void apply(const uint32* in, uint32* out) {
    const bool odd = wave_uniform(thread_index() / kWaveSize) % 2 != 0;
    if (odd) ping_pong_barrier<0>();
    *reinterpret_cast<uint32*>(probe_scratch(thread_index())) = in[0];
    ping_pong_barrier<1>();
    if (!odd) ping_pong_barrier<0>();
    out[0] = *reinterpret_cast<const uint32*>(probe_scratch(thread_index() ^ kWaveSize));
  }
};

}  // namespace tw
