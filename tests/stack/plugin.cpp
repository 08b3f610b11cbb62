// Built with several frame sizes, this has the same code addresses each time but different frame rules.

extern "C" void CallThroughPlugin(void (*callback)()) {
  char padding[FRAME_BYTES];
  callback();
  asm volatile("" : : "r"(padding) : "memory");
}
