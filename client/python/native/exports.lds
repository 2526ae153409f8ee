{
  global: uopd_*;
  local: *;
};
