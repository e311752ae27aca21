// Shows one clip, or two side by side. Videos start together, stay in step, and loop together.
"use strict";

const REST = 700; // milliseconds on the last frame
const TICK = 50; // milliseconds between looks at the videos
const DRIFT = 0.05; // seconds by which a video may be off before it is moved

class Stage {
  #element;
  #address;
  #onChange;
  #videos = [];
  #rest;
  #speed = 1;
  paused = false;

  // `address` makes a clip's path into its address. `onChange` gets the share that is played.
  constructor(element, address, onChange = () => {}) {
    this.#element = element;
    this.#address = address;
    this.#onChange = onChange;
    setInterval(() => this.#keepInStep(), TICK);
  }

  get hasVideo() {
    return this.#videos.length > 0;
  }

  // Gives the function that shows them. The old ones stay until then, so that nothing flickers.
  async load({ form, clips }) {
    const media = await Promise.all(clips.map((clip) => this.#loaded(form, clip)));
    return () => this.#show(form, media);
  }

  clear() {
    this.#show("", []);
  }

  play() {
    this.pause();
    this.paused = false;
    if (this.#videos.every((video) => video.ended)) {
      for (const video of this.#videos) video.currentTime = 0;
    }
    for (const video of this.#videos.filter((one) => one.currentTime < one.duration)) {
      video.playbackRate = this.#speed;
      // A browser that saves power may refuse until the rater presses Play.
      video.play().catch((error) => (this.paused ||= error.name === "NotAllowedError"));
    }
  }

  pause() {
    clearTimeout(this.#rest);
    this.paused = true;
    for (const video of this.#videos) video.pause();
  }

  replay() {
    for (const video of this.#videos) video.currentTime = 0;
    this.play();
  }

  holdLastFrame() {
    this.pause();
    for (const video of this.#videos) video.currentTime = video.duration;
  }

  set speed(speed) {
    this.#speed = speed;
    for (const video of this.#videos) video.playbackRate = speed;
  }

  async #loaded(form, clip) {
    if (form === "text") {
      return Object.assign(document.createElement("pre"), { textContent: clip, tabIndex: 0 });
    }
    const media = document.createElement(form === "video" ? "video" : "img");
    if (form === "video") Object.assign(media, { muted: true, playsInline: true, preload: "auto" });
    else media.alt = "The episode's observations and actions over time";
    // A phone loads no more than the metadata until a video plays.
    await new Promise((resolve, reject) => {
      media.onloadedmetadata = media.onload = resolve;
      media.onerror = () => reject(new Error(`this browser could not load the ${form}`));
      media.src = this.#address(clip);
    });
    return media;
  }

  #show(form, media) {
    this.pause();
    for (const video of this.#videos) {
      video.removeAttribute("src"); // frees its decoder, of which a browser has only so many
      video.load();
    }
    this.#videos = form === "video" ? media : [];
    for (const video of this.#videos) video.onended = () => this.#loopOnceAllHaveEnded();
    this.#element.dataset.form = form;
    this.#element.replaceChildren(
      ...media.map((one, side) => {
        const figure = document.createElement("figure");
        if (media.length > 1) {
          figure.appendChild(document.createElement("figcaption")).textContent = "AB"[side];
        }
        figure.append(one);
        return figure;
      }),
    );
  }

  #loopOnceAllHaveEnded() {
    if (this.paused || !this.#videos.every((video) => video.ended)) return;
    clearTimeout(this.#rest);
    this.#rest = setTimeout(() => this.replay(), REST);
  }

  // The longer one leads, and the shorter waits on its last frame.
  #keepInStep() {
    const [leader, other] = [...this.#videos].sort((a, b) => b.duration - a.duration);
    if (!leader) return;
    if (other && !other.seeking && !leader.seeking && leader.currentTime < other.duration) {
      const off = Math.abs(other.currentTime - leader.currentTime);
      if (off > DRIFT * Math.max(this.#speed, 1)) {
        other.currentTime = leader.currentTime;
        if (!this.paused && other.paused) this.play();
      }
    }
    this.#onChange(leader.currentTime / leader.duration);
  }
}
