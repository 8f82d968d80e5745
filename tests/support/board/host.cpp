// The sketch, built for this computer. Its time is virtual.
#include <algorithm>

#include "Arduino.h"
#include "SPI.h"
#include "wires.h"

#include SKETCH

const int PASS_US = 10, IDLE_US = 100, SPI_BYTE_US = 9;
static uint64_t now;
static bool spiReady, serialReady;
SerialPort Serial;
SpiBus SPI;

uint32_t micros() { return now - 2000000; }  // so that it wraps early in every test
void pinMode(uint8_t, uint8_t) {}
void digitalWrite(uint8_t pin, uint8_t level) {
  if (pin == PANEL_PIN) wires.select(now, level == LOW);
}

void SpiBus::beginTransaction(SPISettings settings) { spiReady = settings.suitsPanel; }
uint8_t SpiBus::transfer(uint8_t out) { return now += SPI_BYTE_US, wires.shift(out, spiReady); }

void SerialPort::begin(uint32_t baud) { serialReady = baud * BYTE_US == 10000000; }
int SerialPort::available() { return serialReady && !wires.toBoard.empty() && wires.toBoard.front().at <= now; }
int SerialPort::availableForWrite() { return 63; }
int SerialPort::read() {
  const uint8_t value = wires.toBoard.front().value;
  wires.toBoard.pop_front();
  return value;
}
void SerialPort::write(const uint8_t *bytes, size_t count) {
  for (size_t i = 0; i < count && serialReady; i++) wires.queue(wires.toHost, now, bytes[i]);
}

void board_boot(uint64_t at, const char *) {
  now = at;
  wires.toBoard.clear(), wires.toHost.clear();
  request = {}, reply = {}, lastSequence = 0, drivenAt = repliedAt = micros();
  setup();
}

uint64_t board_run(uint64_t until, unsigned wanted) {
  while (now < until && wires.toHost.size() < wanted) {
    loop();
    const uint64_t next = wires.toBoard.empty() ? until : wires.toBoard.front().at;
    now = std::max(now + PASS_US, std::min({now + IDLE_US, next, until}));
  }
  return now;
}

void board_supply(unsigned) {}
