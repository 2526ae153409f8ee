{
  global: cu*; nvrtc*; emulator_*; __tsan_*; __ubsan_*;
  local: *;
};
