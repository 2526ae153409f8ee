#ifndef UOPD_ENGINE_SCHEDULE_ATTENTION_CHAIN_KERNEL_H_
#define UOPD_ENGINE_SCHEDULE_ATTENTION_CHAIN_KERNEL_H_

#include <vector>

#include "engine/ir/traverse.h"
#include "engine/schedule/attention/chain.h"

namespace uopd {

// Whether the chain's kernel has StreamedChain's form.
bool CanStream(const Scores& scores, const Chain& chain);

// Whether the policy's emitter can build the chain's kernel, and has enough blocks to run it well.
bool SuitsEmitter(const Scores& scores, const Chain& chain);

// The nests that replace a chain: one that calls its kernel, any checks of its inputs, and for a
// column sum one that clears it and one that copies it out. The kernel keeps every other stage's
// results in its own memory, and also stores those of the members whose states are `wanted`
// elsewhere. Adds the temporaries that it needs to `work`.
std::vector<Nest> ChainToNests(const Scores& scores, const Chain& chain, const UOpSet& wanted,
                               Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_ATTENTION_CHAIN_KERNEL_H_
