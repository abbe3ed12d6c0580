#pragma once

#include "templates/probes/probe.h"

// Probes of the primitives of CDNA.
namespace tw {

template <class Spec>
struct MfmaProbe : Probe<Spec, MfmaProbe<Spec>> {
  static TW_DEVICE void apply(const uint32* in, uint32* out) {
    probe_product(in, out, [](float(&sums)[4], const uint32* a, Words<8> b) {
      mfma<typename Spec::Element>(sums, {{a[0], a[1]}}, b);
    });
  }
};

}  // namespace tw
