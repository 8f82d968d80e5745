// As much of Arduino's core as the sketch uses, for building it on this computer. host.cpp implements it.
#pragma once
#include <stdint.h>
#include <string.h>

enum { LOW, HIGH };
enum { OUTPUT = 1 };
#define constrain(x, low, high) ((x) < (low) ? (low) : (x) > (high) ? (high) : (x))

uint32_t micros();
void pinMode(uint8_t pin, uint8_t mode);
void digitalWrite(uint8_t pin, uint8_t level);

extern struct SerialPort {
  void begin(uint32_t baud);
  int available();
  int read();
  int availableForWrite();
  void write(const uint8_t *bytes, size_t count);
} Serial;
