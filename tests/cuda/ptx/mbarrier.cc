// The instructions of mbarriers in the block's own shared memory. None returns a phase's state.

#include "tests/cuda/machine/mbarrier.h"

#include "tests/cuda/ptx/instruction.h"

namespace uopd::emulator {
namespace {

const Definition kInitialize(R"(mbarrier\.init\.shared(::cta)?\.b64)", {"1 1", 80},
                             [](const Groups&) -> Action {
                               return [](Call& call) {
                                 Mbarrier::Initialize(call.Get(0), call.Get(1));
                               };
                             });

const Definition kArrive(R"(mbarrier\.arrive\.shared(::cta)?\.b64)", {"1 1", 80},
                         [](const Groups&) -> Action {
                           return [](Call& call) { Mbarrier::At(call.Get(1)).Arrive(); };
                         });

const Definition kArriveExpecting(R"(mbarrier\.arrive\.expect_tx\.shared(::cta)?\.b64)",
                                  {"1 1 1", 90}, [](const Groups&) -> Action {
                                    return [](Call& call) {
                                      Mbarrier& barrier = Mbarrier::At(call.Get(1));
                                      barrier.Expect(call.Get(2));
                                      barrier.Arrive();
                                    };
                                  });

// The hardware may suspend the thread for a time of its own choice. Here that time has no limit.
const Definition kTryWait(R"(mbarrier\.try_wait\.parity\.shared(::cta)?\.b64)", {"1 1 1", 90},
                          [](const Groups&) -> Action {
                            return [](Call& call) {
                              Mbarrier::At(call.Get(1)).Await(call.Get(2));
                              call.Set(0, 1);
                            };
                          });

const Definition kFence(R"(fence\.(proxy\.async(\.shared::cta)?|mbarrier_init\.release\.cluster))",
                        {"", 90}, [](const Groups&) -> Action {
                          return [](Call&) { Mbarrier::PublishToCopies(); };
                        });

}  // namespace
}  // namespace uopd::emulator
