// A gRPC server that does no work: it answers every call with the bytes of its standard input,
// without copying them. Its rate bounds that of a daemon's hits. It prints its loopback address.

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <cstdint>
#include <iostream>
#include <iterator>
#include <memory>
#include <string>
#include <thread>
#include <vector>

namespace {

constexpr int kStandingCalls = 64;

// Deletes itself when it is over.
class Call {
 public:
  Call(grpc::AsyncGenericService& service, grpc::ServerCompletionQueue& queue)
      : service_(service), queue_(queue), stream_(&context_) {
    service.RequestCall(&context_, &stream_, &queue, &queue, this);
  }

  void Advance(bool ok, const grpc::Slice& reply) {
    if (!ok || stage_ == Stage::kAnswered) {
      delete this;
    } else if (stage_ == Stage::kAccepted) {
      new Call(service_, queue_);
      stage_ = Stage::kRead;
      stream_.Read(&request_, this);
    } else {
      stage_ = Stage::kAnswered;
      stream_.WriteAndFinish(grpc::ByteBuffer(&reply, 1), {}, grpc::Status::OK, this);
    }
  }

 private:
  enum class Stage : uint8_t { kAccepted, kRead, kAnswered };

  grpc::AsyncGenericService& service_;
  grpc::ServerCompletionQueue& queue_;
  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_;
  grpc::ByteBuffer request_;
  Stage stage_ = Stage::kAccepted;  // What the pending operation completes.
};

}  // namespace

int main() {
  const grpc::Slice reply(std::string(std::istreambuf_iterator<char>(std::cin), {}));
  int port = 0;
  grpc::AsyncGenericService service;
  grpc::ServerBuilder builder;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.SetMaxReceiveMessageSize(-1);
  builder.RegisterAsyncGenericService(&service);
  const std::unique_ptr<grpc::ServerCompletionQueue> queue = builder.AddCompletionQueue();
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) return 1;
  for (int i = 0; i < kStandingCalls; ++i) new Call(service, *queue);
  std::cout << "127.0.0.1:" << port << '\n' << std::flush;

  std::vector<std::jthread> threads(std::thread::hardware_concurrency());
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      void* call = nullptr;
      for (bool ok = false; queue->Next(&call, &ok);) static_cast<Call*>(call)->Advance(ok, reply);
    });
  }
}
