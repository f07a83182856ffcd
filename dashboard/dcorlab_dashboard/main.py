import streamlit as st

st.title("dcorlab")
