#pragma once
#include <stdint.h>

enum { LSBFIRST, MSBFIRST };
enum { SPI_MODE0, SPI_MODE1, SPI_MODE2, SPI_MODE3 };

struct SPISettings {
  SPISettings(uint32_t hertz, int order, int mode) : suitsPanel(hertz <= 1000000 && order == MSBFIRST && mode == SPI_MODE2) {}
  bool suitsPanel;
};

extern struct SpiBus {
  void begin() {}
  void beginTransaction(SPISettings settings);
  uint8_t transfer(uint8_t out);
} SPI;
